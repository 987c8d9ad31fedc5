#include "ir/graph_builder.h"

#include <bit>

namespace logos {
namespace {

size_t hash_of(const Node& node) {
  constexpr size_t kMixer = 0x9E3779B97F4A7C15;
  size_t hash = node.op.index();
  for (const NodeId operand : node.operands) hash = hash * kMixer + operand;
  if (const auto* number = std::get_if<op::Number>(&node.op))
    hash = hash * kMixer + std::bit_cast<size_t>(number->real);
  // A loop may take thousands of views of one tensor.
  if (node.is<op::View, op::Formula>())
    hash = hash * kMixer + std::hash<std::string>{}(describe(node));
  return hash;
}

}  // namespace

NodeId GraphBuilder::add(Node node) {
  const auto simplify = [&](const auto& op) -> std::optional<NodeId> {
    if constexpr (requires { op.simplified(*this, node); }) return op.simplified(*this, node);
    return std::nullopt;
  };
  if (const std::optional<NodeId> simpler = std::visit(simplify, node.op)) return *simpler;
  if (node.traits().is_unique) return graph_.add(std::move(node));

  // Ops are told apart by their text, so `attributes` must print all that changes a value.
  const size_t hash = hash_of(node);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    const Node& other = graph_[entry->second];
    if (other.operands == node.operands && other.type == node.type &&
        describe(other) == describe(node)) {
      return entry->second;
    }
  }
  return by_hash_.emplace(hash, graph_.add(std::move(node)))->second;
}

Rewriter::Rewriter(const Graph& old) : old_(old), new_id_(old.nodes.size(), kNone) {
  graph() = {old.scalars, {}, old.results, old.updates};
}

Node Rewriter::moved(NodeId old) const {
  Node node = old_[old];
  for (NodeId& operand : node.operands) operand = new_id_[operand];
  return node;
}

Graph Rewriter::run(const std::function<NodeId(Rewriter&, NodeId)>& rewrite) {
  for (NodeId id = 0; id < old_.size(); ++id) new_id_[id] = rewrite(*this, id);
  graph().renumber_ends(new_id_);
  return std::move(graph());
}

}  // namespace logos
