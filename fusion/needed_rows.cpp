#include "fusion/needed_rows.h"

#include <map>

#include "ir/graph_builder.h"

namespace logos {
namespace {

/// Marks a value that is needed in full, and not only through one view.
constexpr NodeId kWhole = -2;

/// Whether the operand has the node's rows, and each is needed only for its own.
bool shrinks_with(const Graph& graph, const Node& node, size_t operand) {
  const Node& source = graph[node.operands[operand]];
  return !source.is<op::Number>() && source.type.actual_rows() == node.type.actual_rows() &&
         node.type.rank() == 2 && source.type.rank() == 2 &&
         read_of(graph, node, operand).is_in_own_row;
}

/// A map's first operand may be a row that repeats, such as a mask of the columns.
bool can_shrink(const Graph& graph, const Node& node) {
  for (size_t operand = 0; operand < node.operands.size(); ++operand) {
    if ((operand == 0 || node.is<op::Map>()) && shrinks_with(graph, node, operand)) return true;
  }
  return false;
}

/// A range of rows, or a gather of no more rows than there are, by numbers that are given.
bool selects_rows(const Graph& graph, const Node& node) {
  if (!node.is<op::Gather>()) return is_view(node, op::View::Form::Rows);
  const Node& numbers = graph[node.operands[1]];
  return numbers.is<op::Input>() && numbers.type.rank() == 2 && numbers.type.cols() == 1 &&
         numbers.type.rows() <= graph[node.operands[0]].type.rows();
}

/// For each node that can shrink, the view that says to which rows; kNone for the rest. Readers
/// stand after their operands, so one backward pass knows all of a node's readers.
std::vector<NodeId> views_through(const Graph& graph, const std::set<NodeId>& views) {
  const std::vector<bool> is_constant = load_time_nodes(graph);
  std::vector<NodeId> through(graph.nodes.size(), kNone);
  for (const Result& result : graph.results) through[result.node] = kWhole;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (through[id] == kWhole || is_constant[id] || !can_shrink(graph, node)) through[id] = kNone;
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
    TensorType type = graph[id].type;
    type.shape[0] = graph[view].type.from_end(2);
    return type;
  };
  std::map<NodeId, NodeId> moved_up;
  const auto add_view = [&](Rewriter& out, NodeId source, NodeId view) {
    Node node{graph[view].op, {out[source]}, narrowed_type(source, view), graph[view].span};
    if (node.is<op::Gather>()) {
      // The row numbers may be declared later than the first op that they now narrow.
      const NodeId numbers = graph[view].operands[1];
      if (out[numbers] == kNone && !moved_up.contains(numbers))
        moved_up[numbers] = out.copy(numbers);
      node.operands.push_back(out[numbers] != kNone ? out[numbers] : moved_up[numbers]);
    }
    return out.graph().add(std::move(node));
  };
  std::vector<NodeId> narrowed;
  graph = rewritten(graph, [&](Rewriter& out, NodeId id) {
    const Node& old = graph[id];
    if (moved_up.contains(id)) return moved_up[id];
    if (views.contains(id) && through[old.operands[0]] == id) {
      if (!old.name.empty()) out.graph().nodes[out[old.operands[0]]].name = old.name;
      return out[old.operands[0]];
    }
    const NodeId view = through[id];
    if (view == kNone) return out.copy(id);
    Node node = out.moved(id);
    std::map<NodeId, NodeId> rows_of;
    for (size_t index = 0; index < node.operands.size(); ++index) {
      const NodeId source = old.operands[index];
      if (through[source] != kNone || !shrinks_with(graph, old, index)) continue;
      const auto [entry, is_new] = rows_of.try_emplace(source);
      if (is_new) entry->second = add_view(out, source, view);
      node.operands[index] = entry->second;
    }
    node.type = narrowed_type(id, view);
    return narrowed.emplace_back(out.graph().add(std::move(node)));
  });
  return narrowed;
}

}  // namespace logos
