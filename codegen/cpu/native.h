// Machine code for tile programs: in this process through ORC, or as an object file.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "codegen/cpu/processor.h"
#include "ir/tile.h"
#include "runtime/cpu_device.h"

namespace logos::cpu {

/// The kernels that it gives live as long as it does.
using Jit = std::function<std::vector<NativeKernel>(std::span<const tile::Kernel>)>;
Jit make_jit(const Processor& processor);

struct ObjectCode {
  std::string object;  ///< Position-independent. Each kernel's symbol is "logos_" and its name.
  std::vector<std::string> listings;  ///< Each kernel's LLVM IR.
  std::vector<int64_t> scratch_bytes;
};
ObjectCode compile_object(std::span<const tile::Kernel> kernels, const Processor& processor);

}  // namespace logos::cpu
