logos_level(driver USES ir frontend fusion runtime codegen)
target_link_libraries(logos_driver PRIVATE nlohmann_json::nlohmann_json)

# The standard library and the registry are read from the source tree, so edits need no rebuild.
set_source_files_properties(compiler.cpp PROPERTIES
  COMPILE_DEFINITIONS LOGOS_HOME="${PROJECT_SOURCE_DIR}")
