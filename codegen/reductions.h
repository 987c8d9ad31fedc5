// What every target's reductions start from.
#pragma once

#include <limits>

#include "ir/tile.h"

namespace logos::tile {

/// The Real, and the Int, that changes nothing when a Reduce by `combine` takes it in.
constexpr Constant identity_of(Primitive combine) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (combine) {
    case Primitive::Max: return {-kInfinity, std::numeric_limits<int64_t>::min()};
    case Primitive::Min: return {kInfinity, std::numeric_limits<int64_t>::max()};
    default: return {};
  }
}

}  // namespace logos::tile
