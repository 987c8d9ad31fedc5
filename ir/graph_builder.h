// Builds graphs, simplifying nodes and merging equal ones as they are added.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/graph.h"

namespace logos {

class GraphBuilder {
 public:
  /// Returns an equal node if there is one, or else the node's simplified form, or else the new
  /// node.
  NodeId add(Node node);

  Graph& graph() { return graph_; }
  const Graph& graph() const { return graph_; }

 private:
  Graph graph_;
  std::unordered_multimap<size_t, NodeId> by_hash_;
};

/// Builds a graph from another, a node at a time.
class Rewriter : public GraphBuilder {
 public:
  explicit Rewriter(const Graph& old);

  /// The new node that replaces an old one.
  NodeId operator[](NodeId old) const { return new_id_[old]; }

  /// A copy of an old node, whose operands are the new nodes.
  Node moved(NodeId old) const;

  /// Adds `moved(old)` without simplifying it.
  NodeId copy(NodeId old) { return graph().add(moved(old)); }

  /// Calls `rewrite` for each old node in order to get its replacement, and returns the new graph.
  Graph run(const std::function<NodeId(Rewriter&, NodeId old)>& rewrite);

 private:
  const Graph& old_;
  std::vector<NodeId> new_id_;
};

inline Graph rewritten(const Graph& graph,
                       const std::function<NodeId(Rewriter&, NodeId old)>& rewrite) {
  return Rewriter(graph).run(rewrite);
}

}  // namespace logos
