#include "fusion/versions.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace logos {
namespace {

/// For each version that lives in a State's buffer, finds the one node that may overwrite it there.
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

/// Finds the nodes that are in several results, with different storage.
std::set<NodeId> stored_in_two_ways(const Graph& graph) {
  std::map<NodeId, Storage> first_way;
  std::set<NodeId> nodes;
  for (const Result& result : graph.results) {
    if (first_way.try_emplace(result.node, result.storage).first->second != result.storage) {
      nodes.insert(result.node);
    }
  }
  return nodes;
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
  // A result may ask for a layout that its value's buffer cannot also have.
  const std::set<NodeId> contested = stored_in_two_ways(graph);
  for (Result& result : safe.results) {
    const NodeId id = std::exchange(result.node, holder[result.node]);
    const bool has_layout = is_constant[id] || graph[id].is_leaf() ||
                            previous_version(graph, id) != kNone || contested.contains(id);
    if (result.storage == Storage{} || !has_layout) continue;
    const Node value = safe[result.node];
    result.node = safe.add({op::Copy{}, {result.node}, value.type, value.span, result.name});
  }
  for (Update& update : safe.updates) update = {first_id[update.state], first_id[update.version]};
  return safe;
}

}  // namespace logos
