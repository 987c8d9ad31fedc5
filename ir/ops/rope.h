// Rotary position embedding.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x, cos, sin). Row r of each matrix uses row `first_row` + r of the tables. With no `first_row`,
/// the tables have as many rows as a matrix, or one row that is broadcast.
struct Rope {
  int64_t head_width;
  std::optional<Position> first_row{};

  std::string_view name() const { return "rope"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  std::vector<RowUse> row_uses(const Graph& graph, const Node& node) const;
  bool reads_a_scalar() const;
};

}  // namespace logos::op
