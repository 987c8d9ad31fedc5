find_package(LLVM REQUIRED CONFIG)
find_package(Boost REQUIRED CONFIG COMPONENTS context)

logos_level(codegen USES ir runtime)
target_include_directories(logos_codegen SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})
target_link_libraries(logos_codegen PRIVATE LLVM Boost::context)

set_source_files_properties(simulate/metal.cpp PROPERTIES COMPILE_DEFINITIONS
  LOGOS_METAL_STAND_IN="${CMAKE_CURRENT_SOURCE_DIR}/simulate/include")
set_source_files_properties(spyre/simulator.cpp PROPERTIES COMPILE_DEFINITIONS
  LOGOS_SPYRE_SIMULATOR="${CMAKE_CURRENT_SOURCE_DIR}/spyre/simulator.py")
