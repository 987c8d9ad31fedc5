find_package(utf8proc REQUIRED)

logos_level(ir)
target_link_libraries(logos_ir PRIVATE utf8proc::utf8proc)

# Every quantized weight passes through this at loading.
set_source_files_properties(formats.cpp PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
