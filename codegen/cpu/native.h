// Machine code for tile programs.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "codegen/cpu/processor.h"
#include "ir/tile.h"

namespace logos::cpu {

struct ObjectCode {
  std::string object;                 ///< Position-independent.
  std::vector<std::string> listings;  ///< Each kernel's LLVM IR, if that was asked for.
  std::vector<int64_t> scratch_bytes;
};

ObjectCode compile_object(std::span<const tile::Kernel> kernels, const Processor& processor,
                          bool with_listings);

/// Compiles each kernel to its own object, on up to `threads` threads and without listings. Objects
/// are read from the cache in `folder` when possible, and are otherwise added to it.
std::vector<ObjectCode> cached_objects(std::span<const tile::Kernel> kernels,
                                       const Processor& processor,
                                       const std::filesystem::path& folder, int threads);

}  // namespace logos::cpu
