// Interval arithmetic on Ints, which proves that computed indices are in range.
#pragma once

#include <limits>
#include <vector>

#include "ir/pointwise.h"
#include "ir/tensor.h"

namespace logos {

/// An end may be infinite, so that a clamp can bound what nothing else does.
struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  static Interval of(int64_t low, int64_t high) {
    return {static_cast<double>(low), static_cast<double>(high)};
  }
  bool is_within(int64_t least, int64_t most) const {
    return low >= static_cast<double>(least) && high <= static_cast<double>(most);
  }
};

Interval hull(Interval a, Interval b);
Interval interval_of(Pointwise function, const std::vector<Interval>& operands);
Interval interval_of(const Tensor& items);

}  // namespace logos
