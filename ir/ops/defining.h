// What the ops' source files share: the arguments of `verify` and of `evaluate`.
#pragma once

#include <map>

#include "ir/graph.h"
#include "ir/reference_values.h"

namespace logos {

/// A node to be checked against its op's type rule. A failed check throws std::logic_error.
struct Check {
  const Graph& graph;
  NodeId id;
  const Node& node = graph[id];
  const TensorType& type = node.type;

  void require(bool holds, std::string_view fault) const;
  const TensorType& operand(size_t index) const { return graph[node.operands[index]].type; }

  void takes(size_t least, size_t most) const;
  void takes(size_t count) const { takes(count, count); }
  void gives(Kind kind, const TensorType& rows_like, int64_t cols) const;

  /// The kind that the result must have. It is Real if any of the first `count` operands is, apart
  /// from the first `skipped`. Otherwise either kind will do, so this returns the node's own.
  Kind kind_from_first(size_t count, size_t skipped = 0) const;

  void position(const Position& position) const;
  void int_column(NodeId column, const TensorType& rows_like) const;

  /// Requires the last operand to be one state of this shape, or one for each sequence.
  void state(int64_t rows, int64_t cols) const;
};

inline bool divides(int64_t part, int64_t whole) { return part > 0 && whole % part == 0; }

inline bool has_shape(const TensorType& type, int64_t rows, int64_t cols) {
  return type.is_fixed() && type.rows() == rows && type.cols() == cols;
}

/// A node to be evaluated by the reference. Its operands may have any stored type.
struct Evaluation {
  const Graph& graph;
  const Node& node;
  std::vector<Tensor> in;  ///< The operands, which the op may take and change.
  std::span<const int64_t> scalars;
  std::span<const Tensor> inputs;
  const std::map<std::string, Tensor>& states;
  Tensor& second;  ///< Where an op leaves its second result, for the node after it.

  const TensorType& operand(size_t index) const { return graph[node.operands[index]].type; }
  std::vector<int64_t> shape() const { return node.type.actual_shape(scalars); }

  /// Returns F64 or I64 zeros in the result's shape.
  Tensor zeros() const;

  /// An operand's strides along each of the result's axes, with 0 where it is broadcast.
  std::vector<int64_t> strides_of(size_t index) const;
};

}  // namespace logos
