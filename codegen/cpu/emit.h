// Tile programs as LLVM IR with explicit vectors.
#pragma once

#include <string>

#include "codegen/cpu/processor.h"
#include "ir/tile.h"

namespace llvm {
class Module;
}

namespace logos::cpu {

/// Adds a function of NativeKernel's signature, and gives the scratch bytes that it needs.
int64_t emit_kernel(llvm::Module& module, const tile::Kernel& kernel, const std::string& symbol,
                    const Processor& processor);

}  // namespace logos::cpu
