// Finds loads that are a few columns apart, like the taps of a convolution filter. With wide
// vectors, nearly all such loads would straddle two cache lines, so two vectors are loaded once and
// each tap is shuffled out of them.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/tile.h"

namespace logos::cpu {

struct Slide {
  tile::ValueId first;  ///< The load that starts furthest left.
  int offset;           ///< How many columns after it this one starts,
  int span;             ///< and the last of them.
};

/// The Slide of each such load that stands directly in `block`.
std::map<tile::ValueId, Slide> slides_in(const tile::Kernel& kernel, const tile::Part& part,
                                         const std::vector<tile::ValueId>& block, int lanes);

/// The multiplications of a filter, which become fused multiply-adds. Each has one use, and a
/// factor from a buffer that the block reads several times.
std::set<tile::ValueId> taps_in(const tile::Part& part, const std::vector<tile::ValueId>& block);

}  // namespace logos::cpu
