cmake_minimum_required(VERSION 3.25)
project(logosc VERSION 0.1.0 LANGUAGES C CXX)

# For the Metal launcher. CMake needs a language enabled above every target that links its objects.
if(APPLE)
  enable_language(OBJCXX)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The libraries also go into shared ones. On Linux, interposition would stop their inlining.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE -fPIC) # Programs too, so that all share a precompiled header.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(APPLE)
  # Clang would fuse multiplications and additions, and the reference would round differently.
  add_compile_options(-ffp-contract=off)
else()
  add_compile_options(-fno-semantic-interposition)
endif()

# conda's g++ finds its environment's headers unasked; clang-tidy and editors must be told.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /include
     OUTPUT_VARIABLE CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES)

# The hot loops are generated, so a higher level would mostly lengthen the build.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CXX_FLAGS MATCHES "-O")
  string(APPEND CMAKE_CXX_FLAGS " -O1")
endif()

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

option(BUILD_SHARED_LIBS "Build what is installed, in place of the developer's program and tests" OFF)

include(cmake/precompiled.cmake)
include(cmake/level.cmake)
enable_testing()

foreach(level ir grammar frontend fusion runtime codegen driver lsp serve cli)
  add_subdirectory(${level})
endforeach()

# The Python module is built for the Python that is named, which must have nanobind.
if(Python_EXECUTABLE)
  add_subdirectory(python)
endif()

if(BUILD_SHARED_LIBS)
  include(cmake/install.cmake)
else()
  add_subdirectory(bench)
  add_subdirectory(fuzz)
  add_subdirectory(tests)
  install(CODE [[message(FATAL_ERROR "This build reads the checkout. Use ./dev install PREFIX.")]])
endif()
