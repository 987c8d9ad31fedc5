logos_level(driver USES ir frontend fusion runtime codegen)
target_link_libraries(logos_driver PRIVATE nlohmann_json::nlohmann_json)

# Tuned schedules are kept by build. The command and the Python module are different files, so a
# build is known by the sources that decide how fast a kernel runs.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS
  ../ir/*.cpp ../ir/*.h ../fusion/*.cpp ../fusion/*.h ../codegen/*.cpp ../codegen/*.h
  ../runtime/devices/*.cpp ../runtime/devices/*.h)
set(digest_script ${PROJECT_SOURCE_DIR}/cmake/source_digest.cmake)
add_custom_command(OUTPUT source_digest.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${kernel_sources}" -DOUTPUT=source_digest.cpp -P ${digest_script}
  DEPENDS ${kernel_sources} ${digest_script}
  COMMENT "Taking the digest of the kernels' sources" VERBATIM)
target_sources(logos_driver PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
