find_package(PCRE2 CONFIG REQUIRED COMPONENTS 8BIT)
find_package(ZLIB REQUIRED)
find_package(utf8proc REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(Boost REQUIRED CONFIG)

logos_level(runtime USES ir)
target_link_libraries(logos_runtime
  PUBLIC Threads::Threads nlohmann_json::nlohmann_json
  PRIVATE PCRE2::8BIT ZLIB::ZLIB utf8proc::utf8proc
          ${JPEG_LIBRARIES} ${PNG_LIBRARIES})

# A developer's build reads the checkout, so that edits to the library need no rebuild, and runs the
# programs of the environment that built it, such as `hf`.
if(BUILD_SHARED_LIBS)
  set(home ../share/logosc)
  set(tools "")
else()
  set(home ${PROJECT_SOURCE_DIR})
  cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH tools)
endif()
set_property(SOURCE system/home.cpp PROPERTY COMPILE_DEFINITIONS
  LOGOS_HOME="${home}" LOGOS_TOOLS_DIR="${tools}")

target_link_libraries(logos_runtime PRIVATE ${CMAKE_DL_LIBS})
if(APPLE)
  target_sources(logos_runtime PRIVATE devices/metal.mm)
  set_source_files_properties(devices/metal.mm PROPERTIES
    COMPILE_OPTIONS -fobjc-arc SKIP_PRECOMPILE_HEADERS ON)
  # Without CoreGraphics, MTLCreateSystemDefaultDevice gives a command-line program no device.
  target_link_libraries(logos_runtime PRIVATE
    "-framework CoreGraphics" "-framework Foundation" "-framework Metal")
endif()

# Every weight passes through these at loading.
set_source_files_properties(layout.cpp block_layout.cpp formats/quantized/scaled_weight.cpp
  formats/quantized/mxfp4.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)

set_source_files_properties(ranks.cpp PROPERTIES COMPILE_DEFINITIONS MPICH_SKIP_MPICXX)
