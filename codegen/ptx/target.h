// NVIDIA cards, through LLVM's NVPTX back end.
#pragma once

#include "codegen/lanes/program.h"
#include "codegen/llvm/toolchain.h"
#include "codegen/target.h"

namespace logos::ptx {

Target target();

/// The IR that goes to the back end, or to the simulator.
IrModule optimized_module(std::span<const lanes::Program> programs, const TargetOptions& options);

}  // namespace logos::ptx
