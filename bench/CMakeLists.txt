# It measures the machine that builds it, so it may use all of that machine's instructions.
add_executable(ceilings EXCLUDE_FROM_ALL ceilings.cpp)
target_link_libraries(ceilings PRIVATE fmt::fmt Threads::Threads)
target_compile_options(ceilings PRIVATE -O2 -march=native -ffp-contract=fast -Wall -Wextra)

add_executable(compile_time compile_time.cpp)
target_link_libraries(compile_time PRIVATE logos_driver)
target_compile_options(compile_time PRIVATE -Wall -Wextra)
target_compile_definitions(compile_time PRIVATE LOGOS_PROGRAM="$<TARGET_FILE:logosc>"
  LOGOS_DEEP_MODEL="${CMAKE_CURRENT_SOURCE_DIR}/deep_model.lg")
