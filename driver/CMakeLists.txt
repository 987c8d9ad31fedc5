logos_level(driver USES ir frontend fusion runtime codegen)
target_link_libraries(logos_driver PRIVATE nlohmann_json::nlohmann_json)
