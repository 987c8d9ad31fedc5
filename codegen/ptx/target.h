// NVIDIA GPUs, through LLVM's NVPTX back end.
#pragma once

#include "codegen/lanes/program.h"
#include "codegen/llvm/toolchain.h"
#include "codegen/ptx/emit.h"
#include "codegen/target.h"
#include "runtime/devices/cuda.h"

namespace logos::ptx {

Target target();

lanes::Hardware hardware(const TargetOptions& options);

/// The IR that goes to the back end, or to the simulator.
IrModule optimized_module(std::span<const lanes::Program> programs, const TargetOptions& options,
                          Arguments arguments = Arguments::AsParameters);

/// Loads a module of kernels on a device, given the signature of each.
using Loader = std::function<std::vector<KernelHandle>(IrModule, std::span<const lanes::Program>)>;

/// Compiles for the options' architecture, and leaves the loading to `load`.
Backend backend(const std::shared_ptr<Device>& device, const TargetOptions& options,
                const Loader& load);

/// Prints the IR, and has the GPU's driver compile it.
Loader card_loader(const std::shared_ptr<CudaCard>& card, const TargetOptions& options);

}  // namespace logos::ptx
