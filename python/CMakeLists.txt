find_package(Python 3.11 REQUIRED
  COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(logosc_python STABLE_ABI NB_SUPPRESS_WARNINGS core.cpp models.cpp pytorch.cpp)
target_link_libraries(logosc_python PRIVATE logos_driver)
target_compile_options(logosc_python PRIVATE -Wall -Wextra)
target_compile_definitions(logosc_python PRIVATE LOGOS_VERSION="${PROJECT_VERSION}")

# With this folder of the build on Python's path, `import logosc` works and edits need no rebuild.
set(package ${CMAKE_CURRENT_BINARY_DIR}/logosc)
set_target_properties(logosc_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/logosc logosc/*.py*
  logosc/py.typed logosc/aten)
foreach(file ${files})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/logosc/${file} ${package}/${file} SYMBOLIC)
endforeach()
