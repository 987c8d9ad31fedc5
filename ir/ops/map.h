// A pointwise function of tensors.
#pragma once

#include "ir/ops/definition.h"
#include "ir/pointwise.h"

namespace logos::op {

/// (operands...). Each is broadcast to the result's shape, as in NumPy. Int operands of a Real
/// result are converted, and Int arithmetic wraps.
struct Map {
  Pointwise function;
  bool waits_for_run = false;  ///< A kernel computes it, even if it could be computed at load time.

  static constexpr Traits kTraits{.takes_any_width = true};
  std::string_view name() const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

}  // namespace logos::op
