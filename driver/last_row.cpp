#include "driver/last_row.h"

namespace logos {
namespace {

/// Whether row r of the node comes from row r of this operand, and from no other.
bool follows_rows(const Node& node, size_t operand) {
  if (node.is<op::Matmul>()) return operand != 1;
  if (node.is<op::Norm>()) return operand == 0;
  return node.is<op::Map, op::RowReduce, op::Slice, op::Join, op::TopK, op::Pick, op::MixHeads>();
}

bool same_rows(const Node& a, const Node& b) {
  return a.type.actual_rows() == b.type.actual_rows();
}

/// Readers stand after their operands, so one backward pass knows all of a node's readers.
std::vector<bool> narrowable_nodes(const Graph& graph, size_t index) {
  std::vector<bool> needed_whole(graph.nodes.size());
  for (size_t other = 0; other < graph.results.size(); ++other) {
    if (other != index) needed_whole[graph.results[other].node] = true;
  }
  for (const Update& update : graph.updates) needed_whole[update.version] = true;

  const Node& result = graph[graph.results[index].node];
  std::vector<bool> narrowed(graph.nodes.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    narrowed[id] = !needed_whole[id] && follows_rows(node, 0) && same_rows(node, result);
    for (size_t place = 0; place < node.operands.size(); ++place) {
      if (!narrowed[id] || !follows_rows(node, place)) needed_whole[node.operands[place]] = true;
    }
  }
  return narrowed;
}

TensorType one_row_of(const TensorType& type) { return {type.kind, 1, type.cols}; }

}  // namespace

Graph narrowed_to_last_row(const Graph& graph, size_t index) {
  const Node& result = graph[graph.results[index].node];
  if (result.type.is_one_row()) return graph;
  const std::vector<bool> narrowed = narrowable_nodes(graph, index);
  Position last = result.type.actual_rows();
  --last.offset;

  Graph out{graph.scalars, {}, graph.results, graph.updates};
  std::vector<NodeId> new_id(graph.nodes.size(), kNone);
  std::vector<NodeId> last_rows(graph.nodes.size(), kNone);
  const auto last_row_of = [&](NodeId id, const Span& reader) {
    if (narrowed[id] || graph[id].type.is_one_row()) return new_id[id];
    if (last_rows[id] == kNone) {
      last_rows[id] = out.add({op::Rows{last}, {new_id[id]}, one_row_of(graph[id].type), reader});
    }
    return last_rows[id];
  };

  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (size_t place = 0; place < node.operands.size(); ++place) {
      NodeId& operand = node.operands[place];
      const bool reads_last = narrowed[id] && follows_rows(node, place);
      operand = reads_last ? last_row_of(operand, node.span) : new_id[operand];
    }
    if (narrowed[id]) node.type = one_row_of(node.type);
    new_id[id] = out.add(std::move(node));
  }
  for (Result& each : out.results) each.node = new_id[each.node];
  out.results[index].node = last_row_of(graph.results[index].node, result.span);
  for (Update& update : out.updates) update = {new_id[update.state], new_id[update.version]};
  return out;
}

}  // namespace logos
