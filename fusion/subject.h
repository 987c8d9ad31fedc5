// The graph that is being planned, with the indexes that the patterns and the checks share.
#pragma once

#include <array>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// Whether the node computes something itself, unlike a leaf or a second result.
inline bool is_op(const Node& node) { return !node.is_leaf() && !node.is_second_result(); }

struct Subject {
  const Graph& graph;
  std::vector<std::vector<NodeId>> readers;
  std::vector<NodeId> ops;  ///< The nodes that kernels compute, in order.
  std::vector<bool> is_op;
  std::vector<bool> is_result;
  std::vector<bool> is_constant;  ///< See `load_time_nodes`.
  std::array<std::vector<NodeId>, std::variant_size_v<Op>> ops_by_index{};  ///< By `Op::index`.
};

/// A node that is computed at load time is not an op, unless it is a Map and `with_constant_maps`
/// is set.
Subject make_subject(const Graph& graph, bool with_constant_maps = false);

}  // namespace logos
