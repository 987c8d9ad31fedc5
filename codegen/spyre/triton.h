// Prints a tile program as Spyre-aware Triton.
#pragma once

#include <string>
#include <string_view>

#include "ir/tile.h"

namespace logos::spyre {

struct TritonKernel {
  std::string text;
  int gaps = 0;  ///< The lines marked `# [gap]`: valid Triton that IBM's lowering does not take.
};

/// What stands once at the top of a file of kernels: the imports and a few helpers.
std::string_view triton_prelude();

TritonKernel print_triton(const tile::Kernel& kernel);

}  // namespace logos::spyre
