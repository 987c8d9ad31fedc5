#include "codegen/simulate/metal.h"

#include <fmt/format.h>
#include <llvm/Config/llvm-config.h>

#include <cstdio>
#include <memory>

#include "ir/diagnostic.h"
#include "runtime/system/home.h"
#include "runtime/system/process.h"

namespace logos::simulate {

IrModule compile_metal(std::string_view source) {
  // Its bitcode has to be of our own LLVM's version.
  const std::string clang_name = fmt::format("clang-{}", LLVM_VERSION_MAJOR);
  const auto clang = find_program(clang_name);
  if (!clang)
    throw Error(fmt::format("simulating Metal needs {}, which is not on PATH", clang_name));

  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  if (!file || std::fwrite(source.data(), 1, source.size(), file.get()) != source.size()) {
    throw Error("cannot write the Metal text to a temporary file");
  }
  std::rewind(file.get());

  // SPIR keeps the address spaces apart, which the simulator's checks need. A program may compare a
  // tensor with itself, which is only a warning to Metal.
  const ProcessResult compiled = run_process({clang->string(),
                                              "-cc1",
                                              "-triple",
                                              "spir64",
                                              "-x",
                                              "clcpp",
                                              "-cl-std=clc++2021",
                                              "-cl-ext=-all,+cl_khr_fp16",
                                              "-Werror",
                                              "-Wno-tautological-compare",
                                              "-I",
                                              home_folder() / "codegen/simulate/include",
                                              "-O1",
                                              "-disable-llvm-passes",
                                              "-disable-lifetime-markers",
                                              "-relaxed-aliasing",
                                              "-emit-llvm-bc",
                                              "-o",
                                              "-",
                                              fmt::format("/dev/fd/{}", fileno(file.get()))});
  if (compiled.status != 0) throw Error("clang refuses the Metal text:\n" + compiled.errors);

  IrModule module = IrModule::from_bitcode(compiled.output);
  const Machine host = Machine::host(Effort::CompileQuickly);
  host.adopt(module);
  host.run_passes(module,
                  "cgscc(inline,function(sroa,simplifycfg,loop(loop-rotate,loop-unroll-full),sroa,"
                  "early-cse,simplifycfg)),globaldce");
  return module;
}

}  // namespace logos::simulate
