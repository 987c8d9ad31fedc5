# fuzz_target(NAME LEVEL) makes the libFuzzer program fuzz_NAME from NAME.cpp. It links only in the
# sanitized build; the ordinary one lists it so that clang-tidy and editors know its source.
function(fuzz_target name level)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(fuzz_${name} PRIVATE logos_${level})
  target_compile_options(fuzz_${name} PRIVATE -Wall -Wextra)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

fuzz_target(bundle driver)
fuzz_target(config runtime)
fuzz_target(gguf runtime)
fuzz_target(hub_name runtime)
fuzz_target(image runtime)
fuzz_target(jinja runtime)
fuzz_target(npy runtime)
fuzz_target(program driver)
fuzz_target(quantized runtime)
fuzz_target(request serve)
fuzz_target(safetensors runtime)
fuzz_target(tokenizer runtime)
fuzz_target(tuning driver)

# The levels that parse tell the fuzzer where they have been, and are worth optimising.
if(LOGOS_SANITIZED)
  set(coverage -O1 -fsanitize=fuzzer-no-link)
  precompile(fuzzed_headers)
  target_compile_options(fuzzed_headers PRIVATE ${coverage})
  foreach(level ir runtime frontend serve)
    target_compile_options(logos_${level} PRIVATE ${coverage})
    use_precompiled(logos_${level} fuzzed_headers)
  endforeach()
  set_source_files_properties(../driver/tuning/tuning_file.cpp ../driver/tuning/schedule_book.cpp
    TARGET_DIRECTORY logos_driver
    PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link SKIP_PRECOMPILE_HEADERS ON)
endif()

# TSan cannot share objects with ASan, so the tests of threads are built again from their few sources.
if(LOGOS_SANITIZED)
  find_package(doctest REQUIRED)
  find_package(utf8proc REQUIRED)
  set(sources ir/diagnostic.cpp ir/unicode.cpp runtime/devices/lent_threads.cpp
      runtime/devices/task_queue.cpp runtime/devices/thread_pool.cpp tests/main.cpp
      tests/runtime/thread_pool_test.cpp tests/serve/job_queue_test.cpp)
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(threads_under_tsan ${sources})
  target_include_directories(threads_under_tsan PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(threads_under_tsan PRIVATE LOGOS_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(threads_under_tsan PRIVATE
    doctest::doctest fmt::fmt Threads::Threads utf8proc::utf8proc)
  target_compile_options(threads_under_tsan PRIVATE -fno-sanitize=all -fsanitize=thread)
  target_link_options(threads_under_tsan PRIVATE -fno-sanitize=all -fsanitize=thread)
  add_test(NAME threads_under_tsan COMMAND threads_under_tsan)
endif()
