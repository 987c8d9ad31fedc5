// Finds, at compile time, how the starts of a kernel's tiles are aligned.
#pragma once

#include <vector>

#include "ir/tile.h"

namespace logos::spyre {

/// For each Int scalar of the part, a power of two that always divides it.
std::vector<int64_t> known_factors(const tile::Part& part);

}  // namespace logos::spyre
