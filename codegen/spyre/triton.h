// Prints a tile program as Spyre-aware Triton.
#pragma once

#include <string>

#include "ir/tile.h"

namespace logos::spyre {

struct TritonKernel {
  std::string text;
  int gaps = 0;  ///< The lines marked `# [gap]`: valid Triton that IBM's lowering does not take.
};

/// It needs `kTritonPrelude` before it.
TritonKernel print_triton(const tile::Kernel& kernel);

}  // namespace logos::spyre
