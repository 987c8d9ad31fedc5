#include "codegen/spyre/target.h"

#include <fmt/ranges.h>

#include "codegen/spyre/chip.h"
#include "codegen/spyre/ktir.h"
#include "codegen/spyre/planner.h"
#include "codegen/spyre/signature.h"
#include "codegen/spyre/simulator.h"
#include "codegen/spyre/triton.h"

namespace logos::spyre {
namespace {

int cores_of(const TargetOptions& options) {
  if (options.threads > kCores) {
    throw Error(
        fmt::format("Spyre has {} cores, and --threads asks for {}", kCores, options.threads));
  }
  return options.threads == 0 ? kCores : options.threads;
}

Form form_of(const TargetOptions& options) {
  if (options.arch.empty() || options.arch == "triton") return Form::Triton;
  if (options.arch == "ktir") return Form::Ktir;
  throw Error(fmt::format("Spyre has no --arch {}; it takes triton or ktir", options.arch));
}

KernelFacts facts_of(const tile::Kernel& kernel, int cores, int gaps) {
  const Signature signature = signature_of(kernel);
  const int64_t bytes = scratchpad_bytes(kernel);
  int64_t slack_bytes = 0;
  for (const Table& table : signature.tables)
    slack_bytes = std::max(slack_bytes, table.slack_bytes);

  KernelFacts facts{{"entry", signature.name},
                    {"cores", int64_t{cores}},
                    {"scratchpad_bytes", bytes},
                    {"gaps", int64_t{gaps}},
                    {"t1", bytes <= kScratchpadBytes && gaps == 0},
                    {"lanes", signature.lanes},
                    {"ktir_slack_bytes", slack_bytes}};
  facts.insert(facts.end(), signature.sizes.begin(), signature.sizes.end());
  return facts;
}

GeneratedCode emit(const Plan& /*plan*/, const tile::Module& module, const TargetOptions& options) {
  const int cores = cores_of(options);
  GeneratedCode code;
  code.files.push_back({"kernels.py", std::string(triton_prelude())});
  for (const tile::Kernel& kernel : module.kernels) {
    const TritonKernel triton = print_triton(kernel);
    code.files[0].contents += "\n\n" + triton.text;
    code.files.push_back({kernel.name + ".mlir", print_ktir(kernel, cores)});
    code.facts.push_back(facts_of(kernel, cores, triton.gaps));
  }
  return code;
}

Backend open(const TargetOptions& options) {
  if (!options.simulate) {
    throw Error(
        "logosc has no driver for a Spyre card: add --simulate to run the kernels in Triton's "
        "interpreter, or write them out with `logosc build`");
  }
  return open_simulator({form_of(options), cores_of(options), options.reverse_threads});
}

}  // namespace

Target target() {
  return {.name = "spyre",
          .limits = [](const TargetOptions& /*options*/) { return preferred_limits(); },
          .emit = emit,
          .open = open,
          .tighten = tighter_limits};
}

}  // namespace logos::spyre
