// Sums and maxima over any axes.
#pragma once

#include <memory>

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// (x) -> x's shape with a length of 1 on each of `axes`. It is Int only if x is.
struct Reduce {
  Reduction reduction;
  Axes axes;

  /// Whether only the last axis is reduced, so a tile of whole rows suffices. If not, it has a
  /// body.
  bool is_along_rows(const TensorType& type) const { return axes == 1U << (type.rank() - 1); }

  /// The reduction as a body, whichever axes it has.
  std::shared_ptr<const Graph> formula(const Graph& graph, const Node& node) const;
  std::shared_ptr<const Graph> body(const Graph& graph, const Node& node) const;

  static constexpr Traits kTraits{.takes_any_width = true};
  std::string_view name() const;
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
  std::optional<NodeId> simplified(GraphBuilder& builder, const Node& node) const;
};

}  // namespace op

TensorType reduced(const TensorType& type, Axes axes, Kind kind);

inline op::Reduce reducing_rows(op::Reduction reduction, const TensorType& type) {
  return {reduction, 1U << (type.rank() - 1)};
}

}  // namespace logos
