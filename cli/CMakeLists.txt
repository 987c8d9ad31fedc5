find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(logosc ${sources})
target_include_directories(logosc PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(logosc PRIVATE logos_lsp logos_serve CLI11::CLI11)
target_compile_options(logosc PRIVATE -Wall -Wextra)
use_precompiled(logosc common_headers)

# Optimising the option parser would double its build time, and gain nothing.
set_source_files_properties(arguments.cpp PROPERTIES
  COMPILE_OPTIONS -O0
  SKIP_PRECOMPILE_HEADERS ON
  COMPILE_DEFINITIONS LOGOS_VERSION="${PROJECT_VERSION}")
