// Gathers of whole rows, and of items within each row.
#pragma once

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// (table, ids). With ids m by h, the result is m by h * width: the rows named, side by side.
struct Gather {
  static constexpr Traits kTraits{.only_moves = true};
  std::string_view name() const { return "gather"; }
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
  std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) const;
};

/// (x, columns) -> the shape of `columns`: x[row, columns[row, j]].
struct Pick {
  std::string_view name() const { return "pick"; }
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
  std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) const;
};

}  // namespace op

/// Computes a Gather. Rows are copied as bytes, so a quantized table stays quantized.
Tensor gathered(const Tensor& table, const Tensor& ids);

}  // namespace logos
