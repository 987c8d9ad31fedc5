// A recurrence that the program defines, and the state that any recurrent op leaves.
#pragma once

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// (tensors that the body reads... [, sequences], state). The state has a row for each column of
/// the result. For each row in turn, every item of the state becomes the body's first result, and
/// then the body's second is that row's item. Both read only their own column's row of the state.
struct RowLoop {
  bool has_sequences = false;  ///< As for CausalConv.

  /// If set, the state is a stack with one more entry than there can be rows. Row t reads entry t
  /// and writes entry t + 1, so the backward pass has every state.
  bool keeps_states = false;

  static constexpr Traits kTraits{.is_costly = true, .is_recurrent = true, .is_unique = true};
  std::string_view name() const { return "row_loop"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) const;
};

/// (a recurrent op) -> the next version of that node's state. It must come directly after that
/// node.
struct StateAfter {
  static constexpr Traits kTraits{.is_second_result = true, .is_unique = true};
  std::string_view name() const { return "state_after"; }
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace op

/// The optional operand of a recurrent op that names each row's state, or kNone.
NodeId sequences_of(const Node& node);

/// The range check for that operand, where one state has `rows` rows.
IndexUse sequence_use(const Graph& graph, const Node& node, int64_t rows);

}  // namespace logos
