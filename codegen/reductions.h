// The initial value of a reduction, for every target.
#pragma once

#include <limits>

#include "ir/tile.h"

namespace logos::tile {

/// The identity element of `combine`, both as a Real and as an Int.
constexpr Constant identity_of(Primitive combine) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (combine) {
    case Primitive::Max: return {-kInfinity, std::numeric_limits<int64_t>::min()};
    case Primitive::Min: return {kInfinity, std::numeric_limits<int64_t>::max()};
    default: return {};
  }
}

}  // namespace logos::tile
