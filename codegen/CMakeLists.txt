find_package(LLVM REQUIRED CONFIG)
find_package(Boost REQUIRED CONFIG COMPONENTS context)

logos_level(codegen USES ir runtime)
target_include_directories(logos_codegen SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})

# A program with the property STATIC_LLVM holds the parts of LLVM that it uses. Linking is slower.
llvm_map_components_to_libnames(parts
  X86CodeGen AArch64CodeGen NVPTXCodeGen OrcJIT Passes IRReader Linker)
add_library(static_llvm INTERFACE)
target_link_libraries(static_llvm INTERFACE ${parts})
target_link_libraries(logos_codegen PRIVATE
  $<IF:$<BOOL:$<TARGET_PROPERTY:STATIC_LLVM>>,static_llvm,LLVM> Boost::context)

set_source_files_properties(simulate/metal.cpp PROPERTIES COMPILE_DEFINITIONS
  LOGOS_METAL_STAND_IN="${CMAKE_CURRENT_SOURCE_DIR}/simulate/include")
set_source_files_properties(spyre/simulator.cpp PROPERTIES COMPILE_DEFINITIONS
  LOGOS_SPYRE_SIMULATOR="${CMAKE_CURRENT_SOURCE_DIR}/spyre/simulator.py")
