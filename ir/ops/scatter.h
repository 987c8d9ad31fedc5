// Writing rows into a table, and keeping a version that a write would destroy.
#pragma once

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// (table, x [, ids]) -> the next version of the table. x has its width; an Int x is converted for
/// a Real table. If the table's format is narrower than F32, x is a Quantize to that format. Given
/// `ids` (Int, one column), x's rows go in turn to the rows that they name.
struct SetRows {
  Position first_row;
  bool adds = false;  ///< Each row is added to what is there. The table is not narrow.

  static constexpr Traits kTraits{.is_a_store = true, .is_unique = true};
  std::string_view name() const { return "set_rows"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
  std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) const;
  std::vector<RowUse> row_uses(const Graph& graph, const Node& node) const;
  bool reads_a_scalar() const;
};

/// (x). Only the planner makes these, to keep a version that a write would destroy.
struct Copy {
  static constexpr Traits kTraits{.is_unique = true, .takes_any_width = true};
  std::string_view name() const { return "copy"; }
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

}  // namespace op

/// The operand that names the rows of a SetRows, or kNone. The node may be of any op.
NodeId scattered_rows_of(const Node& node);

}  // namespace logos
