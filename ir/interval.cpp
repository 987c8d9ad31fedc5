#include "ir/interval.h"

#include <algorithm>
#include <cmath>

namespace logos {
namespace {

/// Within this a double holds every Int, and no sum or product has wrapped.
bool is_bounded(Interval x) { return x.is_within(-(int64_t{1} << 53), int64_t{1} << 53); }

}  // namespace

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval interval_of(Pointwise function, const std::vector<Interval>& operands) {
  using enum Pointwise;
  const Interval a = operands.front();
  const Interval b = operands.back();
  switch (function) {
    case Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Relu: return {std::max(a.low, 0.0), std::max(a.high, 0.0)};
    case Modulo: return {0, b.high - 1};
    case Where: return hull(operands[1], b);
    default: break;
  }
  if (info(function).compares) return {0, 1};
  // The rest may wrap.
  if (!is_bounded(a) || !is_bounded(b)) return {};
  Interval result;
  if (function == Add) result = {a.low + b.low, a.high + b.high};
  if (function == Subtract) result = {a.low - b.high, a.high - b.low};
  if (function == FloorDivide) result = {std::floor(a.low / b.low), std::floor(a.high / b.low)};
  if (function == Negate) result = {-a.high, -a.low};
  if (function == Abs) result = {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high)};
  if (function == Multiply) {
    const auto [low, high] =
        std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    result = {low, high};
  }
  return is_bounded(result) ? result : Interval{};
}

Interval interval_of(const Tensor& items) {
  Interval ends = Interval::of(items.int_at(0), items.int_at(0));
  for (int64_t index = 1; index < items.size(); ++index) {
    ends = hull(ends, Interval::of(items.int_at(index), items.int_at(index)));
  }
  return ends;
}

}  // namespace logos
