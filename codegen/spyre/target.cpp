#include "codegen/spyre/target.h"

#include <fmt/format.h>

#include "codegen/spyre/chip.h"
#include "codegen/spyre/ktir.h"
#include "codegen/spyre/planner.h"
#include "codegen/spyre/signature.h"
#include "codegen/spyre/simulator.h"
#include "codegen/spyre/triton.h"
#include "codegen/spyre/triton_prelude.h"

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

/// IBM's first grade of a kernel. The grid and the run-time sizes that it also asks for hold by
/// construction.
struct Grade {
  int64_t scratchpad_bytes;
  int64_t gaps;

  bool meets_t1() const { return scratchpad_bytes <= kScratchpadBytes && gaps == 0; }
};

KernelFacts facts_of(const Signature& signature, int cores, Grade grade) {
  int64_t slack_bytes = 0;
  for (const Table& table : signature.tables) {
    slack_bytes = std::max(slack_bytes, table.slack_bytes);
  }
  KernelFacts facts{{"entry", signature.name},
                    {"cores", int64_t{cores}},
                    {"scratchpad_bytes", grade.scratchpad_bytes},
                    {"gaps", grade.gaps},
                    {"t1", grade.meets_t1()},
                    {"lanes", signature.lanes},
                    {"ktir_slack_bytes", slack_bytes}};
  facts.insert(facts.end(), signature.sizes.begin(), signature.sizes.end());
  return facts;
}

Limits limits(const TargetOptions& options) {
  form_of(options);  // One plan serves both forms, but a misspelt one is still an error.
  return preferred_limits();
}

GeneratedCode emit(const Plan& /*plan*/, const tile::Module& module, const TargetOptions& options) {
  const int cores = cores_of(options);
  GeneratedCode code;
  code.files.push_back({"kernels.py", std::string(kTritonPrelude)});
  for (const tile::Kernel& kernel : module.kernels) {
    const TritonKernel triton = print_triton(kernel);
    const Grade grade{scratchpad_bytes(kernel), triton.gaps};
    code.files[0].contents += fmt::format("\n\n# {} T1, in {} bytes of scratchpad.\n{}",
                                          grade.meets_t1() ? "Meets" : "Has gaps and misses",
                                          grade.scratchpad_bytes, triton.text);
    code.files.push_back({kernel.name + ".mlir", print_ktir(kernel, cores)});
    code.facts.push_back(facts_of(signature_of(kernel), cores, grade));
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
  return {
      .name = "spyre",
      .limits = limits,
      .emit = emit,
      .open = open,
      .tighten = tighter_limits,
      .declines = {.graph = "launches are left to IBM's runtime",
                   .megakernel = "Spyre-aware Triton has no way for one core to wait for another",
                   .host_cache = "a descriptor can name only the card's memory",
                   .packed_heads = "with fewer than 64 heads, packing would idle some of 32 cores",
                   .split_keys = "32 heads already occupy its 32 cores, and cores can merge "
                                 "their parts only through memory"}};
}

}  // namespace logos::spyre
