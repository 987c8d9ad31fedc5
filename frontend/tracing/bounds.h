// What can be proved of an index in a formula. The front end refuses a read that may leave its
// tensor, so `--emit logos` uses the same rules to decide where it must print padding.
#pragma once

#include <optional>
#include <span>

#include "ir/indices.h"

namespace logos::frontend {

struct Bounds {
  Interval interval{};
  /// A further upper bound that depends on a run-time size, such as `tokens - 1`.
  std::optional<Position> at_most{};

  /// Whether every value is a valid index, from 1, on an axis of this length.
  bool is_inside(const Extent& extent) const;
};

/// The bounds of a counter that runs from `first` to `last`.
inline Bounds bounds_between(const Bounds& first, const Bounds& last) {
  return {{first.interval.low, last.interval.high}, last.at_most};
}

/// The bounds of an elementwise function's result.
Bounds bounds_of_map(Pointwise function, std::span<const Bounds> operands);

}  // namespace logos::frontend
