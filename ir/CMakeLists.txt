logos_level(ir)

# Every quantized weight passes through this at loading.
set_source_files_properties(formats.cpp PROPERTIES COMPILE_OPTIONS -O3)
