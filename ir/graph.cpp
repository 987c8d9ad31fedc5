#include "ir/graph.h"

#include <algorithm>

#include "ir/formats.h"
#include "ir/graph_builder.h"

namespace logos {

const Traits& Node::traits() const {
  static constexpr Traits kPlain;
  return std::visit(
      []<class T>(const T&) -> const Traits& {
        if constexpr (requires { T::kTraits; }) return T::kTraits;
        return kPlain;
      },
      op);
}

NodeId Graph::add(Node node) {
  const bool is_derived = node.is<op::SetRows, op::Copy>() && !node.operands.empty();
  node.original = is_derived ? nodes.at(node.operands[0]).original : size();
  std::visit(
      [&](const auto& op) {
        if constexpr (requires { op.body(*this, node); }) node.body = op.body(*this, node);
      },
      node.op);
  nodes.push_back(std::move(node));
  return size() - 1;
}

std::vector<NodeId> Graph::ends() const {
  std::vector<NodeId> ids;
  for (const Result& result : results) ids.push_back(result.node);
  for (const Update& update : updates) ids.push_back(update.version);
  return ids;
}

void Graph::renumber_ends(const std::vector<NodeId>& new_id) {
  for (Result& result : results) result.node = new_id[result.node];
  for (Update& update : updates) update = {new_id[update.state], new_id[update.version]};
}

NodeId second_result_of(const Graph& graph, NodeId id) {
  return id + 1 < graph.size() && graph[id + 1].is_second_result() ? id + 1 : kNone;
}

Read read_of(const Graph& graph, const Node& node, size_t operand) {
  return std::visit(
      [&](const auto& op) -> Read {
        if constexpr (requires { op.reads(graph, node, operand); })
          return op.reads(graph, node, operand);
        return {};
      },
      node.op);
}

std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) {
  return std::visit(
      [&](const auto& op) -> std::vector<IndexUse> {
        if constexpr (requires { op.index_uses(graph, node); }) return op.index_uses(graph, node);
        return {};
      },
      node.op);
}

std::vector<RowUse> row_uses(const Graph& graph, const Node& node) {
  return std::visit(
      [&](const auto& op) -> std::vector<RowUse> {
        if constexpr (requires { op.row_uses(graph, node); }) return op.row_uses(graph, node);
        return {};
      },
      node.op);
}

Interval bounds_of(const Graph& graph, const Node& node, const BoundsOf& of) {
  return std::visit(
      [&](const auto& op) -> Interval {
        if constexpr (requires { op.bounds(graph, node, of); }) return op.bounds(graph, node, of);
        return {};
      },
      node.op);
}

NodeId source_of_items(const Graph& graph, NodeId id) {
  while (graph[id].traits().only_moves) id = graph[id].operands[0];
  return id;
}

size_t operands_of_fixed_width(const Node& node) {
  if (node.traits().takes_any_width) return 0;
  // What only a score or a mask reads is read item by item.
  if (node.is<op::Attention>()) return places_of(node.as<op::Attention>()).end;
  return node.operands.size();
}

NodeId overwritten_by(const Node& node) {
  if (node.is<op::SetRows>()) return node.operands.front();
  return node.is_recurrent() ? node.operands.back() : kNone;
}

NodeId previous_version(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.is<op::StateAfter>()) return overwritten_by(graph[node.operands[0]]);
  return node.is<op::SetRows>() ? overwritten_by(node) : kNone;
}

DType format_of(const Graph& graph, NodeId id) {
  if (graph[id].type.kind == Kind::Int) return DType::I64;
  const Node& node = graph[graph[id].original];
  if (node.is<op::Input>()) return node.as<op::Input>().dtype;
  if (node.is<op::State>()) return node.as<op::State>().format;
  return node.is<op::Quantize>() ? node.as<op::Quantize>().format : DType::F32;
}

DType constant_type(const Graph& graph, NodeId id) {
  const NodeId source = source_of_items(graph, id);
  const auto* constant = std::get_if<op::Constant>(&graph[source].op);
  const bool is_stored = constant != nullptr && constant->data.dtype() != DType::F64;
  const DType type = is_stored ? constant->data.dtype() : format_of(graph, source);
  for (; block_format(type) != nullptr && id != source; id = graph[id].operands[0]) {
    const auto* view = std::get_if<op::View>(&graph[id].op);
    if (view == nullptr) continue;
    const int64_t run = view->run_of_columns(graph[graph[id].operands[0]].type, graph[id].type);
    if (run % block_format(type)->size != 0) return DType::F32;
  }
  return type;
}

std::vector<std::vector<NodeId>> readers_of(const Graph& graph) {
  std::vector<std::vector<NodeId>> readers(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands) {
      if (readers[operand].empty() || readers[operand].back() != id) readers[operand].push_back(id);
    }
  }
  return readers;
}

bool reads_a_scalar(const Node& node) {
  const auto in_attributes = [](const auto& op) {
    if constexpr (requires { op.reads_a_scalar(); }) return op.reads_a_scalar();
    return false;
  };
  return !node.type.is_fixed() || std::visit(in_attributes, node.op) ||
         (node.body && std::ranges::any_of(node.body->nodes, reads_a_scalar));
}

std::vector<bool> load_time_nodes(const Graph& graph) {
  std::vector<bool> known(graph.nodes.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool waits = node.is<op::Map>() && node.as<op::Map>().waits_for_run;
    known[id] = !waits && !node.is<op::Input, op::State, op::Copy, op::RankSum>() &&
                overwritten_by(node) == kNone && !reads_a_scalar(node) &&
                std::ranges::all_of(node.operands, [&](NodeId operand) { return known[operand]; });
  }
  return known;
}

std::vector<bool> needed_for(const Graph& graph, const std::vector<NodeId>& roots) {
  std::vector<bool> needed(graph.nodes.size());
  for (const NodeId root : roots) needed[root] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    for (const NodeId operand : graph[id].operands) needed[operand] = true;
  }
  return needed;
}

Graph pruned(const Graph& graph) {
  const std::vector<bool> needed = needed_for(graph, graph.ends());
  return rewritten(graph, [&](Rewriter& out, NodeId id) {
    return needed[graph[id].is<op::StateAfter>() ? graph[id].operands[0] : id] ? out.copy(id)
                                                                               : kNone;
  });
}

}  // namespace logos
