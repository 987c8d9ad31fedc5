logos_level(lsp USES driver)
target_link_libraries(logos_lsp PRIVATE nlohmann_json::nlohmann_json)

# Optimising the JSON library would double this file's build time, and messages are small.
set_source_files_properties(server.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
