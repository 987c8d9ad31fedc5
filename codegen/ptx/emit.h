// Lanes programs as LLVM IR for the NVPTX target.
#pragma once

#include "codegen/lanes/program.h"
#include "codegen/llvm/toolchain.h"

namespace logos::ptx {

/// Adds the program's kernel to the module. It takes a pointer for each buffer, and then a 64-bit
/// integer for each argument.
void emit_kernel(const lanes::Program& program, const IrModule& module);

}  // namespace logos::ptx
