#include "codegen/ptx/target.h"

#include <fmt/format.h>

#include "codegen/lanes/lower.h"
#include "codegen/ptx/emit.h"
#include "codegen/simulate/simulator.h"
#include "runtime/cuda.h"

namespace logos::ptx {
namespace {

/// What a block can have without asking the driver for more.
constexpr int64_t kSharedBytes = 48 << 10;

/// An H100's.
constexpr int64_t kMultiprocessors = 132;

std::string architecture(const TargetOptions& options) {
  std::string arch = options.arch.empty() ? "sm_80" : options.arch;
  if (arch != "sm_80" && arch != "sm_90a") {
    throw Error(fmt::format("ptx has no architecture '{}'; it has sm_80 and sm_90a", arch));
  }
  return arch;
}

Machine machine_for(const TargetOptions& options) {
  return {"nvptx64-nvidia-cuda", architecture(options), "+ptx80", Effort::RunQuickly};
}

std::string heading_of(const lanes::Program& program) {
  std::string heading;
  for (const std::string& line : program.heading) heading += fmt::format("// {}\n", line);
  int parameter = 0;
  for (; parameter < program.buffer_count; ++parameter) {
    const lanes::Array& buffer = program.arrays[parameter];
    heading += fmt::format("// param_{}: {}, {} {}\n", parameter, buffer.name,
                           buffer.is_constant ? "read as" : "written as", name_of(buffer.dtype));
  }
  for (const std::string& argument : program.arguments) {
    heading += fmt::format("// param_{}: {}\n", parameter++, argument);
  }
  return heading;
}

std::string print(std::span<const lanes::Program> programs, const TargetOptions& options) {
  std::string text = machine_for(options).assembly(optimized_module(programs, options));
  for (const lanes::Program& program : programs) {
    const size_t entry = text.find(fmt::format("\n.visible .entry {}(", program.name));
    text.insert(entry + 1, "\n" + heading_of(program));
  }
  return text;
}

Limits limits(const TargetOptions& options) {
  architecture(options);  // Both have the same limits, but an unknown one is refused here.
  Limits limits = lanes::block_limits();
  limits.workers = kMultiprocessors;
  return limits;
}

std::optional<Limits> tighten(const tile::Module& module, Limits limits) {
  return lanes::tighten(module.kernels, limits, kSharedBytes);
}

GeneratedCode emit(const Plan& /*plan*/, const tile::Module& module, const TargetOptions& options) {
  const std::vector<lanes::Program> programs = lanes::lower(module.kernels, kSharedBytes);
  return {{{"kernels.ptx", print(programs, options)}}, lanes::facts_of(programs)};
}

Backend open(const TargetOptions& options) {
  if (options.simulate) {
    const auto simulator = std::make_shared<simulate::Simulator>(options.reverse_threads);
    return {simulator, [=](std::span<const tile::Kernel> kernels) {
              const std::vector<lanes::Program> programs = lanes::lower(kernels, kSharedBytes);
              return simulator->load(optimized_module(programs, options), programs);
            }};
  }
  const std::shared_ptr<Gpu> card = open_cuda();
  return {card, [=](std::span<const tile::Kernel> kernels) {
            const std::vector<lanes::Program> programs = lanes::lower(kernels, kSharedBytes);
            return card->load(print(programs, options), lanes::entries_of(programs));
          }};
}

}  // namespace

IrModule optimized_module(std::span<const lanes::Program> programs, const TargetOptions& options) {
  const Machine machine = machine_for(options);
  IrModule module;
  machine.adopt(module);
  for (const lanes::Program& program : programs) emit_kernel(program, module);
  // Loops are already unrolled and invariants lifted, and ptxas does the scheduling.
  machine.run_passes(module, "sroa,early-cse,simplifycfg,adce");
  return module;
}

Target target() { return {"ptx", limits, emit, open, tighten}; }

}  // namespace logos::ptx
