// Running sums and maxima along an axis.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x [, start]). An inclusive scan of x along `axis`, beginning from `start`, which has x's shape
/// but for a length of 1 on that axis. The result is Int only if both are.
struct Scan {
  Reduction reduction;
  int axis;

  static constexpr Traits kTraits{.is_costly = true, .takes_any_width = true};
  std::string_view name() const;
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  std::optional<NodeId> simplified(GraphBuilder& builder, const Node& node) const;
};

}  // namespace logos::op
