logos_level(frontend USES ir)
target_link_libraries(logos_frontend PRIVATE logos_grammar)
