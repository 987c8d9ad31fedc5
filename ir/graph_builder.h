// The way to make a graph, and to make one from another.
#pragma once

#include <functional>
#include <unordered_map>

#include "ir/graph.h"

namespace logos {

class GraphBuilder {
 public:
  /// Gives a node of this value: an equal one that is already there, a simpler form, or itself.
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

  /// What stands for an old node now.
  NodeId operator[](NodeId old) const { return new_id_[old]; }

  /// An old node, reading what stands for its operands.
  Node moved(NodeId old) const;

  /// Adds that as it is.
  NodeId copy(NodeId old) { return graph().add(moved(old)); }

  /// Asks `rewrite` what stands for each old node in turn, and gives the new graph.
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
