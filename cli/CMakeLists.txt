find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(logosc ${sources})
target_include_directories(logosc PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(logosc PRIVATE logos_driver CLI11::CLI11)
target_compile_options(logosc PRIVATE -Wall -Wextra)

# Optimising the option parser would double its build time, and gain nothing.
set_source_files_properties(arguments.cpp PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS LOGOS_VERSION="${PROJECT_VERSION}")

# The same program for a machine without conda. `./dev gpu-pack` puts it beside the few shared
# libraries that it takes from there.
if(LINUX)
  add_executable(logosc_portable EXCLUDE_FROM_ALL $<TARGET_OBJECTS:logosc>)
  target_link_libraries(logosc_portable PRIVATE logos_driver CLI11::CLI11)
  target_link_options(logosc_portable PRIVATE -s LINKER:--gc-sections)
  set_target_properties(logosc_portable PROPERTIES
    STATIC_LLVM ON
    LINKER_LANGUAGE CXX
    OUTPUT_NAME logosc
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
    INSTALL_RPATH $ORIGIN
    BUILD_WITH_INSTALL_RPATH ON)
endif()
