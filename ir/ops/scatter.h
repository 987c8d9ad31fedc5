// Writes of rows into a table, and the copy that preserves a version that a write would destroy.
#pragma once

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// (table, x [, ids]) -> the next version of the table, with x's rows written from `first_row` on.
/// Given `ids` (Int, one column), they go in turn to the rows that it names instead.
///
/// x has the table's width. An Int x is converted for a Real table, and for a low-precision table x
/// must be a Quantize to the same format.
struct SetRows {
  Position first_row;
  bool adds = false;  ///< Each row is added to the old one. The table must not be low-precision.

  /// The table is a ring buffer, so row r goes to (`first_row` + r) mod its rows. Then `first_row`
  /// is never negative, x has no more rows than the table, and there are no `ids`.
  bool wraps = false;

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

/// Whether the node is a SetRows that wraps.
bool writes_to_ring(const Node& node);

}  // namespace logos
