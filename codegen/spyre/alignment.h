// What is known, before a run, about where a kernel's tiles start.
#pragma once

#include <vector>

#include "ir/tile.h"

namespace logos::spyre {

/// For each Int scalar of the part, a power of two that always divides it.
std::vector<int64_t> known_factors(const tile::Part& part);

}  // namespace logos::spyre
