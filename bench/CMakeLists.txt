# It measures the machine that builds it, so it may use all of that machine's instructions.
add_executable(ceilings EXCLUDE_FROM_ALL ceilings.cpp)
target_link_libraries(ceilings PRIVATE fmt::fmt Threads::Threads)
target_compile_options(ceilings PRIVATE -O2 -march=native -ffp-contract=fast -Wall -Wextra)
