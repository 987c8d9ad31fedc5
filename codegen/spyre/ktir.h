// Prints a tile program as KTIR, the MLIR tile dialect below Spyre's Triton.
#pragma once

#include <string>

#include "ir/tile.h"

namespace logos::spyre {

/// A module that holds one function, for a grid of `cores`.
std::string print_ktir(const tile::Kernel& kernel, int cores);

}  // namespace logos::spyre
