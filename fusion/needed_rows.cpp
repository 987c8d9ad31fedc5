#include "fusion/needed_rows.h"

#include <map>

namespace logos {
namespace {

/// In place of the one view through which a value is read: all its rows are needed.
constexpr NodeId kWhole = -2;

/// Whether the operand has the node's rows, and each is needed only for its own.
bool shrinks_with(const Graph& graph, const Node& node, size_t operand) {
  const Node& source = graph[node.operands[operand]];
  return !source.is<op::Number>() && source.type.actual_rows() == node.type.actual_rows() &&
         follows_rows(node, operand);
}

/// A range of rows, or a gather of no more rows than there are, by numbers that are given.
bool selects_rows(const Graph& graph, const Node& node) {
  if (!node.is<op::Gather>()) return node.is<op::Rows>();
  const Node& numbers = graph[node.operands[1]];
  return numbers.is<op::Input>() && numbers.type.cols == 1 &&
         numbers.type.rows <= graph[node.operands[0]].type.rows;
}

/// For each node that can shrink, the view that says to which rows; kNone for the rest. Readers
/// stand after their operands, so one backward pass knows all of a node's readers.
std::vector<NodeId> views_through(const Graph& graph, const std::set<NodeId>& views) {
  const std::vector<bool> is_constant = load_time_nodes(graph);
  std::vector<NodeId> through(graph.nodes.size(), kNone);
  for (const Result& result : graph.results) through[result.node] = kWhole;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (through[id] == kWhole || is_constant[id] || node.is_leaf() || !shrinks_with(graph, node, 0))
      through[id] = kNone;
    for (size_t index = 0; index < node.operands.size(); ++index) {
      NodeId wanted =
          through[id] != kNone && shrinks_with(graph, node, index) ? through[id] : kWhole;
      if (index == 0 && views.contains(id) && selects_rows(graph, node)) wanted = id;
      NodeId& known = through[node.operands[index]];
      known = known == kNone || known == wanted ? wanted : kWhole;
    }
  }
  return through;
}

}  // namespace

std::vector<NodeId> narrow_to_needed_rows(Graph& graph, const std::set<NodeId>& views) {
  if (views.empty()) return {};
  const std::vector<NodeId> through = views_through(graph, views);
  const auto narrowed_type = [&](NodeId id, NodeId view) {
    return TensorType{graph[id].type.kind, graph[view].type.rows, graph[id].type.cols,
                      graph[view].type.row_count};
  };

  Graph out{graph.scalars, {}, graph.results, graph.updates};
  std::vector<NodeId> new_id(graph.nodes.size(), kNone);
  std::vector<NodeId> narrowed;
  const auto add_view = [&](NodeId source, NodeId view) {
    Node node{graph[view].op, {new_id[source]}, narrowed_type(source, view), graph[view].span};
    if (node.is<op::Gather>()) {
      // The row numbers may be declared later than the first op that they now narrow.
      const NodeId numbers = graph[view].operands[1];
      if (new_id[numbers] == kNone) new_id[numbers] = out.add(graph[numbers]);
      node.operands.push_back(new_id[numbers]);
    }
    return out.add(std::move(node));
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (new_id[id] != kNone) continue;
    Node node = graph[id];
    if (views.contains(id) && through[node.operands[0]] == id) {
      new_id[id] = new_id[node.operands[0]];
      if (!node.name.empty()) out.nodes[new_id[id]].name = node.name;
      continue;
    }
    const NodeId view = through[id];
    std::map<NodeId, NodeId> rows_of;
    for (size_t index = 0; index < node.operands.size(); ++index) {
      const NodeId old = node.operands[index];
      node.operands[index] = new_id[old];
      if (view == kNone || through[old] != kNone || !shrinks_with(graph, graph[id], index))
        continue;
      const auto [entry, is_new] = rows_of.try_emplace(old);
      if (is_new) entry->second = add_view(old, view);
      node.operands[index] = entry->second;
    }
    if (view != kNone) node.type = narrowed_type(id, view);
    new_id[id] = out.add(std::move(node));
    if (view != kNone) narrowed.push_back(new_id[id]);
  }
  out.renumber_ends(new_id);
  graph = std::move(out);
  return narrowed;
}

}  // namespace logos
