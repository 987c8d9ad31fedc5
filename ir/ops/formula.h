// A tensor that a scalar formula defines, and the ops that appear only in a body.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (tensors that the body reads...). Each item is the body's result at that item's indices.
struct Formula {
  static constexpr Traits kTraits{.takes_any_width = true};
  std::string_view name() const { return "formula"; }
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;

  /// Returns a View, a Reduce or a Contract, if the body is equivalent to one.
  std::optional<NodeId> simplified(GraphBuilder& builder, const Node& node) const;
};

/// (an index from 1 for each axis): an item of one of the operands of the node that has the body.
struct Item {
  int operand = 0;     ///< kNone for a RowLoop's state.
  Axes checked = 0;    ///< An index that is not checked is known to be in range.
  double outside = 0;  ///< The item, where a checked index is out of range.

  std::string_view name() const { return "item"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
};

/// (first, last, term): the sum or the maximum of the term, as Input `slot` goes from the
/// first Int to the last. It is Int only if the term is. With no terms it is 0, or minus infinity.
struct Fold {
  Reduction reduction;
  int slot = 0;

  std::string_view name() const;
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
};

/// An Int that depends on the enclosing graph's run-time scalars.
struct RunTime {
  Position value;

  std::string_view name() const { return "run_time"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  bool reads_a_scalar() const;
};

}  // namespace logos::op
