// A general tensor contraction, as in einsum.
#pragma once

#include <array>
#include <memory>

#include "ir/ops/definition.h"

namespace logos::op {

/// (a, b). Each axis of an operand has a label: one of the result's axes, a number past those for
/// an axis that is summed, or kNone for one of length 1.
struct Contract {
  std::array<std::vector<int>, 2> labels;

  std::shared_ptr<const Graph> body(const Graph& graph, const Node& node) const;

  static constexpr Traits kTraits{.takes_any_width = true};
  std::string_view name() const { return "contract"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  std::optional<NodeId> simplified(GraphBuilder& builder, const Node& node) const;
};

}  // namespace logos::op
