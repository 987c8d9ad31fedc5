#include "fusion/versions.h"

#include <algorithm>
#include <map>

namespace logos {
namespace {

/// For each version that lives in a State's buffer, the one node that may overwrite it there.
std::map<NodeId, NodeId> heirs_of_state(const Graph& graph) {
  std::map<NodeId, NodeId> heirs;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<op::State>()) heirs[id] = kNone;
  }
  for (const Update& update : graph.updates) {
    NodeId heir = kNone;
    for (NodeId id = update.version; id != kNone; id = previous_version(graph, id)) {
      heirs[id] = heir;
      heir = graph[id].is<op::StateAfter>() ? graph[id].operands[0] : id;
    }
  }
  return heirs;
}

std::vector<NodeId> last_uses(const Graph& graph) {
  std::vector<NodeId> last(graph.nodes.size(), kNone);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) last[operand] = id;
  }
  for (const Result& result : graph.results) last[result.node] = graph.size();
  return last;
}

/// Whether a result asks for a layout that its value's buffer cannot also have.
bool needs_own_buffer(const Graph& graph, const Result& result, bool is_constant) {
  if (result.storage == Storage{}) return false;
  const auto differs = [&](const Result& other) {
    return other.node == result.node && other.storage != result.storage;
  };
  return is_constant || graph[result.node].is_leaf() ||
         previous_version(graph, result.node) != kNone ||
         std::ranges::any_of(graph.results, differs);
}

}  // namespace

Graph protect_versions(const Graph& graph) {
  const std::map<NodeId, NodeId> heirs = heirs_of_state(graph);
  const std::vector<NodeId> last_use = last_uses(graph);
  const std::vector<bool> is_constant = load_time_nodes(graph);

  Graph safe{graph.scalars, {}, graph.results, graph.updates};
  std::vector<NodeId> first_id(graph.nodes.size());
  std::vector<NodeId> holder(graph.nodes.size());  // Where a reader finds each value now.
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    NodeId target = kNone;
    const NodeId version = overwritten_by(node);
    if (version != kNone) {
      target = holder[version];
      const auto copy = [&] {
        return safe.add(
            {op::Copy{}, {target}, graph[version].type, node.span, graph[version].name});
      };
      const auto heir = heirs.find(version);
      const bool belongs_to_another = heir != heirs.end() && heir->second != id;
      if (belongs_to_another || is_constant[version]) {
        target = copy();
      } else if (last_use[version] > id || std::ranges::count(node.operands, version) > 1) {
        holder[version] = copy();
      }
    }
    for (NodeId& operand : node.operands) operand = holder[operand];
    if (version != kNone)
      (node.is<op::SetRows>() ? node.operands.front() : node.operands.back()) = target;
    first_id[id] = holder[id] = safe.add(std::move(node));
  }
  for (Result& result : safe.results) {
    const bool is_apart = needs_own_buffer(graph, result, is_constant[result.node]);
    result.node = holder[result.node];
    if (!is_apart) continue;
    const Node value = safe[result.node];
    result.node = safe.add({op::Copy{}, {result.node}, value.type, value.span, result.name});
  }
  for (Update& update : safe.updates) update = {first_id[update.state], first_id[update.version]};
  return safe;
}

}  // namespace logos
