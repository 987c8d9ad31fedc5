find_program(ANTLR_TOOL antlr4 REQUIRED)
find_path(ANTLR_INCLUDE_DIR antlr4-runtime.h PATH_SUFFIXES antlr4-runtime REQUIRED)
if(BUILD_SHARED_LIBS)
  find_library(ANTLR_RUNTIME libantlr4-runtime.a REQUIRED)
else()
  find_library(ANTLR_RUNTIME antlr4-runtime REQUIRED)
endif()

# The tool runs `java`, which lies beside it.
cmake_path(GET ANTLR_TOOL PARENT_PATH tools)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(sources ${generated}/grammar/LogosLexer.cpp ${generated}/grammar/LogosParser.cpp)
add_custom_command(
  OUTPUT ${sources} ${generated}/grammar/LogosLexer.h ${generated}/grammar/LogosParser.h
  COMMAND ${CMAKE_COMMAND} -E env --modify PATH=path_list_prepend:${tools}
          ${ANTLR_TOOL} -Dlanguage=Cpp -Werror -no-listener -package logos::grammar
          -o ${generated}/grammar Logos.g4
  DEPENDS Logos.g4
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMENT "Generating the parser")

add_library(logos_grammar STATIC ${sources})
target_include_directories(logos_grammar SYSTEM PUBLIC ${generated} ${ANTLR_INCLUDE_DIR})
target_link_libraries(logos_grammar PUBLIC ${ANTLR_RUNTIME} Threads::Threads)
