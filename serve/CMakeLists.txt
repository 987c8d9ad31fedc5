# The header alone: the package's own target would link OpenSSL and zstd, which are not used.
find_path(HTTPLIB_FOLDER httplib.h REQUIRED)

logos_level(serve USES driver)
target_include_directories(logos_serve SYSTEM PRIVATE ${HTTPLIB_FOLDER})
target_link_libraries(logos_serve PUBLIC nlohmann_json::nlohmann_json)
