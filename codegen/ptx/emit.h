// Lanes programs as LLVM IR for the NVPTX target.
#pragma once

#include <span>

#include "codegen/lanes/program.h"
#include "codegen/llvm/toolchain.h"

namespace logos::ptx {

/// What a kernel takes after a pointer for each buffer.
enum class Arguments : uint8_t {
  AsParameters,  ///< A 64-bit integer each.
  InMemory,      ///< A pointer to them all, so that one recorded launch serves for any values.
};

/// Adds the program's kernel to the module.
void emit_kernel(const lanes::Program& program, Arguments arguments, const IrModule& module);

/// The name, parameters and sizes of a megakernel, which can run any of the programs. They must
/// have been lowered with `is_resident`. Its only buffer is the table of runtime/megakernel.h.
lanes::Program megakernel_signature(std::span<const lanes::Program> programs);
int64_t megakernel_entry_words(std::span<const lanes::Program> programs);
void emit_megakernel(std::span<const lanes::Program> programs, const IrModule& module);

}  // namespace logos::ptx
