#include "ir/graph.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/formats.h"

namespace logos {

Tensor op::Constant::whole() const {
  if (below.empty()) return data;
  Tensor stack(data.dtype(), data.rows() * (std::ssize(below) + 1), data.cols());
  std::byte* place = std::copy_n(data.bytes(), data.byte_size(), stack.mutable_bytes());
  for (const Tensor& part : below) place = std::copy_n(part.bytes(), part.byte_size(), place);
  release_pages();
  return stack;
}

void op::Constant::release_pages() const {
  data.release_pages();
  for (const Tensor& part : below) part.release_pages();
}

bool op::Slice::keeps_whole_blocks_of(DType dtype) const {
  const int64_t size = block_format(dtype) == nullptr ? 1 : block_format(dtype)->size;
  return keep % size == 0 && skip % size == 0 && unit % size == 0;
}

NodeId Graph::add(Node node) {
  const bool is_derived = node.is<op::SetRows, op::Copy>() && !node.operands.empty();
  node.original = is_derived ? nodes.at(node.operands[0]).original : size();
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

AttentionPlaces places_of(const op::Attention& attention) {
  size_t next = 3;
  const auto take = [&](bool present) { return present ? next++ : next; };
  return {take(attention.has_sinks), take(attention.has_row_starts), take(attention.has_positions),
          take(attention.page_rows != 0), next};
}

AttentionOperands optional_operands(const Node& attention) {
  const AttentionPlaces at = places_of(attention.as<op::Attention>());
  const auto operand = [&](size_t place, size_t next) {
    return place == next ? kNone : attention.operands[place];
  };
  return {operand(at.sinks, at.row_starts), operand(at.row_starts, at.positions),
          operand(at.positions, at.pages), operand(at.pages, at.end)};
}

Position key_count(const Graph& graph, const Node& attention) {
  const NodeId pages = optional_operands(attention).pages;
  if (pages == kNone) return graph[attention.operands[1]].type.actual_rows();
  return {graph[pages].type.cols * attention.as<op::Attention>().page_rows};
}

NodeId second_result_of(const Graph& graph, NodeId id) {
  return id + 1 < graph.size() && graph[id + 1].is_second_result() ? id + 1 : kNone;
}

NodeId experts_of(const Node& node) {
  return node.is<op::Matmul>() && node.operands.size() > 2 ? node.operands[2] : kNone;
}

NodeId sorted_pairs_of(const Node& node) {
  return node.is<op::Matmul>() && node.operands.size() > 3 ? node.operands[3] : kNone;
}

NodeId sequences_of(const Node& node) {
  const size_t count = node.operands.size();
  const bool has_them = (node.is<op::CausalConv>() && count == 4) ||
                        (node.is<op::GatedDelta>() && count == 9) ||
                        (node.is<op::RowLoop>() && node.as<op::RowLoop>().has_sequences);
  return has_them ? node.operands[count - 2] : kNone;
}

NodeId scattered_rows_of(const Node& node) {
  return node.is<op::SetRows>() && node.operands.size() > 2 ? node.operands[2] : kNone;
}

bool follows_rows(const Node& node, size_t operand) {
  if (node.is<op::Matmul>()) return operand == 0 || operand == 2;
  if (node.is<op::Gather>()) return operand == 1;
  if (node.is<op::Norm, op::Hadamard>()) return operand == 0;
  return node.is<op::Map, op::RowReduce, op::Quantize, op::Slice, op::Join, op::MixHeads, op::TopK,
                 op::Pick, op::Sample, op::RankSum>();
}

MatmulShape matmul_shape(const Graph& graph, const Node& matmul) {
  const auto& attributes = matmul.as<op::Matmul>();
  const TensorType& x = graph[matmul.operands[0]].type;
  const TensorType& w = graph[matmul.operands[1]].type;
  const int64_t n = matmul.type.cols / attributes.heads;
  if (attributes.out_by_in) return {w.cols, n, w.rows / n};
  const int64_t k = x.cols / attributes.heads;
  return {k, n, w.rows / k};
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
  std::vector<NodeId> views;
  for (; graph[id].is<op::Slice, op::Rows, op::Gather, op::Transpose, op::Reshape>();
       id = graph[id].operands[0]) {
    views.push_back(id);
  }
  const auto* constant = std::get_if<op::Constant>(&graph[id].op);
  const bool is_stored = constant != nullptr && constant->data.dtype() != DType::F64;
  const DType type = is_stored ? constant->data.dtype() : format_of(graph, id);
  const auto keeps_blocks = [&](NodeId view) {
    const auto* slice = std::get_if<op::Slice>(&graph[view].op);
    return slice != nullptr ? slice->keeps_whole_blocks_of(type)
                            : graph[view].is<op::Rows, op::Gather>();
  };
  return block_format(type) == nullptr || std::ranges::all_of(views, keeps_blocks) ? type
                                                                                   : DType::F32;
}

Tensor hadamard_matrix(int64_t n) {
  Tensor matrix(DType::F64, n, n);
  const double magnitude = 1 / std::sqrt(static_cast<double>(n));
  for (int64_t index = 0; index < n * n; ++index) {
    const int shared_bits = std::popcount(static_cast<uint64_t>(index / n & index % n));
    matrix.set_real(index, shared_bits % 2 == 0 ? magnitude : -magnitude);
  }
  return matrix;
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
  const auto varies = [](const std::optional<Position>& at) { return at && at->scalar != kNone; };
  const Overloaded cases{[&](const op::Rows& rows) { return varies(rows.first_row); },
                         [&](const op::SetRows& set) { return varies(set.first_row); },
                         [&](const op::Rope& rope) { return varies(rope.first_row); },
                         [&](const op::Attention& attention) {
                           return varies(attention.first_query) || varies(attention.prefix);
                         },
                         [&](const op::RunTime& number) { return varies(number.value); },
                         [](const auto&) { return false; }};
  return node.type.row_count != kNone || std::visit(cases, node.op) ||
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

  Graph kept{graph.scalars, {}, graph.results, graph.updates};
  std::vector<NodeId> new_id(graph.nodes.size(), kNone);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!needed[graph[id].is<op::StateAfter>() ? graph[id].operands[0] : id]) continue;
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = new_id[operand];
    new_id[id] = kept.add(std::move(node));
  }
  kept.renumber_ends(new_id);
  return kept;
}

}  // namespace logos
