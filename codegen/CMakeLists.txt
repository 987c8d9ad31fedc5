find_package(LLVM REQUIRED CONFIG)
find_package(Boost REQUIRED CONFIG COMPONENTS context)

logos_level(codegen USES ir runtime)
target_include_directories(logos_codegen SYSTEM PUBLIC ${LLVM_INCLUDE_DIRS})

# What is installed holds the parts of LLVM that it uses. That is slower to link.
if(BUILD_SHARED_LIBS)
  llvm_map_components_to_libnames(llvm
    X86CodeGen AArch64CodeGen NVPTXCodeGen OrcJIT Passes IRReader Linker)
else()
  set(llvm LLVM)
endif()
target_link_libraries(logos_codegen PRIVATE ${llvm} Boost::context)
