#include "codegen/msl/target.h"

#include "codegen/lanes/lower.h"
#include "codegen/msl/print.h"
#include "codegen/simulate/metal.h"
#include "codegen/simulate/simulator.h"
#include "runtime/devices/metal.h"

namespace logos::msl {
namespace {

constexpr lanes::Hardware kHardware{.shared_bytes = 32 << 10,
                                    .matrix_units = lanes::MatrixUnits::Matrices};

/// Metal has 31 buffer indices, and the arguments take one.
constexpr int64_t kMostBuffers = 30;

/// The cores of a large Apple GPU.
constexpr int64_t kCores = 40;

Limits limits(const TargetOptions& options) {
  if (!options.arch.empty()) throw Error("--arch needs --target cpu, ptx or spyre");
  Limits limits = lanes::block_limits();
  limits.workers = kCores;
  limits.max_buffers = kMostBuffers;
  return limits;
}

std::optional<Limits> tighten(const tile::Module& module, Limits limits) {
  return lanes::tighten(module.kernels, limits, kHardware);
}

GeneratedCode emit(const Plan& /*plan*/, const tile::Module& module,
                   const TargetOptions& /*options*/) {
  const std::vector<lanes::Program> programs = lanes::lower(module.kernels, kHardware);
  return {{{"kernels.metal", print(programs)}}, lanes::facts_of(programs)};
}

Backend open(const TargetOptions& options) {
  if (options.simulate) {
    const auto simulator = std::make_shared<simulate::Simulator>(options.reverse_threads);
    return {simulator, [=](std::span<const tile::Kernel> kernels) {
              const std::vector<lanes::Program> programs = lanes::lower(kernels, kHardware);
              return simulator->load(simulate::compile_metal(print(programs)), programs);
            }};
  }
  const std::shared_ptr<Gpu> gpu = open_metal();
  return {gpu, [=](std::span<const tile::Kernel> kernels) {
            const std::vector<lanes::Program> programs = lanes::lower(kernels, kHardware);
            return gpu->load(print(programs), lanes::entries_of(programs));
          }};
}

}  // namespace

Target target() {
  return {"msl",
          limits,
          emit,
          open,
          tighten,
          {.graph = "a step is already one command buffer",
           .megakernel = "Metal does not promise that one threadgroup runs while another waits",
           .host_cache = "an Apple GPU's memory is the host's"},
          both_half_formats};
}

}  // namespace logos::msl
