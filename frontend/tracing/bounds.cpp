#include "frontend/tracing/bounds.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "frontend/limits.h"

namespace logos::frontend {
namespace {

using enum Pointwise;

/// The run-time bound that a sum, a difference, a minimum or a maximum keeps.
std::optional<Position> run_time_bound(Pointwise function, const Bounds& a, const Bounds& b) {
  if (function == Min) {
    if (!a.at_most || !b.at_most) return a.at_most ? a.at_most : b.at_most;
    const bool is_first_tighter =
        a.at_most->scalar == b.at_most->scalar && a.at_most->offset < b.at_most->offset;
    return is_first_tighter ? a.at_most : b.at_most;
  }
  if (function == Max) {
    // A run-time size is at least 1.
    const std::optional<Position> bound = b.interval.high <= 1   ? a.at_most
                                          : a.interval.high <= 1 ? b.at_most
                                                                 : std::nullopt;
    return bound ? std::optional(Position{std::max<int64_t>(bound->offset, 0), bound->scalar})
                 : bound;
  }
  const auto moved = [](const Bounds& bounded, double most) -> std::optional<Position> {
    if (!bounded.at_most || std::abs(most) > static_cast<double>(limit::kCount))
      return std::nullopt;
    return Position{bounded.at_most->offset + static_cast<int64_t>(most), bounded.at_most->scalar};
  };
  if (function == Add) return a.at_most ? moved(a, b.interval.high) : moved(b, a.interval.high);
  return function == Subtract ? moved(a, -b.interval.low) : std::nullopt;
}

}  // namespace

bool Bounds::is_inside(const Extent& extent) const {
  if (extent.is_fixed()) return interval.is_within(1, extent.size);
  const bool is_bounded = at_most && at_most->scalar == extent.scalar && at_most->offset <= 0;
  return interval.low >= 1 && (is_bounded || interval.high <= 1);
}

Bounds bounds_of_map(Pointwise function, std::span<const Bounds> operands) {
  std::vector<Interval> intervals;
  for (const Bounds& operand : operands) intervals.push_back(operand.interval);
  const Interval interval = interval_of(function, intervals);
  const bool may_wrap =
      !interval.is_within(-limit::kCount, limit::kCount) && function != Min && function != Max;
  if (may_wrap) return {interval};
  return {interval, run_time_bound(function, operands.front(), operands.back())};
}

}  // namespace logos::frontend
