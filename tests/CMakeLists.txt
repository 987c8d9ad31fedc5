find_package(doctest REQUIRED)

# Tests include what they share as "tests/file.h", through a folder that links to this one alone.
set(headers ${PROJECT_BINARY_DIR}/include/tests)
file(MAKE_DIRECTORY ${headers})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/tests SYMBOLIC)

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest)
target_include_directories(test_main PUBLIC ${headers})
target_compile_definitions(test_main PUBLIC LOGOS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(test_main PUBLIC -O0 -Wall -Wextra)
precompile(test_headers <doctest/doctest.h> <random>)
target_compile_options(test_headers PRIVATE -O0)

set(longest "exemplars equal the reference")

# One program for each level's tests, so that each links only what that level may use.
foreach(level ir frontend fusion runtime codegen driver serve)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${level}/*.cpp)
  if(sources)
    add_executable(${level}_tests ${sources})
    target_link_libraries(${level}_tests PRIVATE test_main logos_${level})
    use_precompiled(${level}_tests test_headers)
    add_test(NAME ${level} COMMAND ${level}_tests "--test-case-exclude=${longest}")
  endif()
endforeach()

# It takes as long as all the rest, so it gets a core of its own.
add_test(NAME exemplars COMMAND driver_tests "--test-case=${longest}")
set_tests_properties(exemplars PROPERTIES COST 100)

add_test(NAME ktir COMMAND codegen_tests --no-skip "--test-case=Spyre's KTIR*")
set_tests_properties(ktir PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: ktir_cpu")

# A test links to it, which macOS does not allow with a module.
set(stand_in_kind MODULE)
if(APPLE)
  set(stand_in_kind SHARED)
endif()
add_library(stand_in_cuda ${stand_in_kind} stand_ins/cuda_driver.cpp stand_ins/ptx_formulas.cpp
  stand_ins/ptx_machine.cpp stand_ins/ptx_matrices.cpp stand_ins/ptx_tensor_copies.cpp
  stand_ins/ptx_text.cpp)
target_compile_definitions(stand_in_cuda PRIVATE MPICH_SKIP_MPICXX)
add_dependencies(runtime_tests stand_in_cuda)
add_dependencies(driver_tests stand_in_cuda)
set_source_files_properties(runtime/cuda_test.cpp driver/card_test.cpp driver/bundle_test.cpp
  PROPERTIES COMPILE_DEFINITIONS LOGOS_STAND_IN_DRIVER="$<TARGET_FILE:stand_in_cuda>")
