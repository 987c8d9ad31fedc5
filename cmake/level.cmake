# logos_level(NAME [USES levels...]) makes the library logos_NAME from the current folder's sources.
#
# Headers are included as "NAME/file.h", through a folder that links to this level alone. A level
# therefore cannot include one that it does not name in USES.
function(logos_level name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "USES")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(logos_${name} ${sources})
  set_property(GLOBAL APPEND PROPERTY LOGOS_LEVELS ${name})
  # A shared library's objects are then the static one's, and ccache has them.
  set_target_properties(logos_${name} PROPERTIES DEFINE_SYMBOL "")

  set(headers ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/${name} SYMBOLIC)
  target_include_directories(logos_${name} PUBLIC ${headers})

  list(TRANSFORM arg_USES PREPEND logos_)
  target_link_libraries(logos_${name} PUBLIC fmt::fmt ${arg_USES})
  target_compile_options(logos_${name} PRIVATE -Wall -Wextra)
  use_precompiled(logos_${name} common_headers)
endfunction()
