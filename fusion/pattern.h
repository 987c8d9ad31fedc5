// An exemplar's graph as a pattern, and the places where it matches.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// Whether the op only changes where its operand is read.
inline bool is_view(const Node& node) {
  return node.is<op::Slice, op::Rows, op::Transpose, op::Reshape>();
}

/// A set of ops that one of an exemplar's ops may stand for.
enum class Family : uint8_t { Itself, Activation, Pointwise, Norm, View, Anything };

enum class RowGuard : uint8_t { Any, One, Many };

struct Guards {
  RowGuard rows = RowGuard::Any;                         ///< Of the pattern's last op.
  std::vector<std::pair<std::string, Family>> varied{};  ///< By `op_name`.
};

/// Declared tensors are wildcards, sizes and literals are free, and a tensor that is used twice
/// must be the same tensor twice.
struct Pattern {
  Graph graph;
  RowGuard rows = RowGuard::Any;
  std::vector<Family> family;  ///< By node.
  std::vector<std::vector<NodeId>> readers;

  /// Its ops, in sets that are joined by their results. In each, an op after the first is an
  /// operand or a reader of an earlier one.
  std::vector<std::vector<NodeId>> components;
};

Pattern make_pattern(const Graph& exemplar, const Guards& guards);

/// A graph to search, indexed once for all patterns.
struct Subject {
  const Graph& graph;
  std::vector<std::vector<NodeId>> readers;
  std::vector<NodeId> ops;  ///< The nodes that kernels compute, in order.
  std::vector<bool> is_op;
  std::vector<bool> is_result;
  std::array<std::vector<NodeId>, std::variant_size_v<Op>> ops_by_index{};  ///< By `Op::index`.
};

/// What is computed at loading is no op, unless it is a Map and `with_constant_maps` is set.
Subject make_subject(const Graph& graph, bool with_constant_maps = false);

/// The nodes of each match, in order, without repeats. The components of a match stand near each
/// other among their like, which keeps the search linear.
std::vector<std::vector<NodeId>> find_matches(const Pattern& pattern, const Subject& subject);

}  // namespace logos
