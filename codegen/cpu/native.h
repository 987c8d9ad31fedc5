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

/// The same without listings, as an object for each kernel, made on up to so many threads. Each
/// comes from the cache in `folder` if it is there, and otherwise goes into it.
std::vector<ObjectCode> cached_objects(std::span<const tile::Kernel> kernels,
                                       const Processor& processor,
                                       const std::filesystem::path& folder, int threads);

}  // namespace logos::cpu
