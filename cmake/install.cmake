# What a prefix, the archive and the wheel hold. docs/install.md lists the folders.
include(CMakePackageConfigHelpers)

# LLVM's symbols must not bind to those of another LLVM in the process, such as Triton's. On Linux
# they are hidden. On macOS each reference already names the library that it binds to.
if(APPLE)
  set(own_folder @loader_path)
  set(link_options LINKER:-dead_strip,-x)
  set(system_libraries "^/usr/lib/" "^/System/")
  set(bundled_cxx_library libcxx)
else()
  set(own_folder $ORIGIN)
  set(link_options -s LINKER:--exclude-libs,ALL,--gc-sections,--as-needed,-Bsymbolic-functions)
  set(library_link_options LINKER:--no-undefined)
  set(system_libraries "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
  add_library(older_libstdcxx OBJECT cmake/older_libstdcxx.cpp)
  set(compatibility_objects $<TARGET_OBJECTS:older_libstdcxx>)
endif()

# install_binary(TARGET FOLDER) installs it so that it finds the libraries wherever the prefix goes.
function(install_binary target folder)
  file(RELATIVE_PATH libraries /${folder} /lib)
  # The compiler names this folder too, but last, where CMake's search for dependencies misses it.
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib OUTPUT_VARIABLE dependencies)
  set_target_properties(${target} PROPERTIES
    BUILD_RPATH "${dependencies}"
    INSTALL_RPATH "${own_folder}/${libraries};${own_folder}/${libraries}/logosc"
    INSTALL_REMOVE_ENVIRONMENT_RPATH ON)
  target_sources(${target} PRIVATE ${compatibility_objects})
  target_link_options(${target} PRIVATE ${link_options})
  install(TARGETS ${target} RUNTIME_DEPENDENCY_SET dependencies DESTINATION ${folder})
endfunction()

install_binary(logosc bin)
get_property(levels GLOBAL PROPERTY LOGOS_LEVELS)
foreach(level ${levels})
  target_link_options(logos_${level} PRIVATE ${library_link_options})
  install_binary(logos_${level} lib)
endforeach()

# In a folder of their own, where no other program in the prefix will take them for the system's.
install(RUNTIME_DEPENDENCY_SET dependencies DESTINATION lib/logosc
  PRE_EXCLUDE_REGEXES ${system_libraries})

# The data keeps its paths, so that the code reads a checkout and an installation alike.
install(DIRECTORY stdlib examples docs DESTINATION share/logosc)
install(DIRECTORY fusion/classes DESTINATION share/logosc/fusion)
install(DIRECTORY codegen/simulate/include DESTINATION share/logosc/codegen/simulate)
install(FILES codegen/spyre/simulator.py DESTINATION share/logosc/codegen/spyre)
install(FILES LICENSE README.md DESTINATION share/logosc)

# The headers of the library's interface, and those that they include.
set(pending runtime/bundle.h runtime/formats/checkpoint.h runtime/text/tokenizer.h
  driver/callable.h driver/models/inference.h driver/models/predictor.h)
set(public "")
while(pending)
  list(POP_FRONT pending header)
  if(NOT header IN_LIST public)
    list(APPEND public ${header})
    file(STRINGS ${header} included REGEX "^#include \"")
    list(TRANSFORM included REPLACE "#include \"(.*)\"" "\\1")
    list(APPEND pending ${included})
    cmake_path(GET header PARENT_PATH folder)
    install(FILES ${header} DESTINATION include/logos/${folder})
  endif()
endwhile()
write_basic_package_version_file(logos-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/logos-config.cmake ${PROJECT_BINARY_DIR}/logos-config-version.cmake
  DESTINATION lib/cmake/logos)

# conda keeps each package's licences where it unpacked the package.
foreach(package antlr-cpp-runtime cli11 cpp-httplib fmt libboost libjpeg-turbo libpng libutf8proc
                libzlib llvmdev nlohmann_json pcre2 zstd ${bundled_cxx_library})
  file(GLOB record ${LOGOS_ENVIRONMENT}/conda-meta/${package}-[0-9]*.json)
  set(unpacked "")
  if(record)
    file(READ ${record} record)
    string(JSON unpacked GET "${record}" extracted_package_dir)
  endif()
  if(EXISTS ${unpacked}/info/licenses)
    install(DIRECTORY ${unpacked}/info/licenses/ DESTINATION share/logosc/licenses/${package})
  else()
    message(WARNING "The licence of ${package} is not in conda's package cache. Add it to "
                    "share/logosc/licenses before you pass this build on.")
  endif()
endforeach()

if(SKBUILD)
  install_binary(logosc_python .)
  install(DIRECTORY python/logosc/ DESTINATION . PATTERN __pycache__ EXCLUDE)
  install(PROGRAMS cmake/wheel_command.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME logosc)

  # nanobind holds robin-map, whose licence is the comment at the top of its header.
  get_directory_property(nanobind DIRECTORY python DEFINITION nanobind_ROOT)
  file(GLOB licence ${nanobind}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${licence} DESTINATION share/logosc/licenses/nanobind)
  file(READ ${nanobind}/../ext/robin_map/include/tsl/robin_map.h header)
  string(REGEX REPLACE "#ifndef.*" "" licence "${header}")
  file(WRITE ${PROJECT_BINARY_DIR}/robin-map/LICENSE "${licence}")
  install(DIRECTORY ${PROJECT_BINARY_DIR}/robin-map DESTINATION share/logosc/licenses)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_OUTPUT_FILE_PREFIX ${PROJECT_SOURCE_DIR}/dist)
string(TOLOWER logosc-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}
  CPACK_PACKAGE_FILE_NAME)
include(CPack)
