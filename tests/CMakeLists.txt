find_package(doctest REQUIRED)

add_library(test_main OBJECT main.cpp)
target_link_libraries(test_main PUBLIC doctest::doctest)

# One program for each level's tests, so that each links only what that level may use.
foreach(level ir frontend fusion runtime codegen cli)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${level}/*.cpp)
  if(sources)
    add_executable(${level}_tests ${sources})
    target_link_libraries(${level}_tests PRIVATE test_main logos_${level})
    target_compile_definitions(${level}_tests PRIVATE LOGOS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_compile_options(${level}_tests PRIVATE -O0 -Wall -Wextra)
    add_test(NAME ${level} COMMAND ${level}_tests)
  endif()
endforeach()
