// Concatenation along the columns.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (a, b). Each head of the result is that head of a, followed by that head of b.
struct Join {
  int64_t heads = 1;

  static constexpr Traits kTraits{.is_a_store = true};
  std::string_view name() const { return "join"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

}  // namespace logos::op
