#include "fusion/row_chunks.h"

#include <algorithm>
#include <map>
#include <span>

#include "ir/gradients/expr.h"

namespace logos {
namespace {

using gradients::Expr;

/// A matmul that widens its input less than this takes about as much memory as the input does.
constexpr int64_t kLeastWidening = 16;

/// Each chunk reads the weight again, so it needs this many rows to pay for that.
constexpr int64_t kLeastRows = 256;
constexpr int64_t kChunkItems = int64_t{1} << 24;
constexpr int64_t kMostChunks = 256;

class Chunker {
 public:
  Chunker(const Graph& graph, NodeId product)
      : graph_(graph),
        product_(product),
        rows_(graph[product].type.rows()),
        is_later_(graph.nodes.size()),
        is_inside_(graph.nodes.size()) {}

  std::optional<Graph> run(int64_t chunks) {
    if (!find_region()) return std::nullopt;
    Graph out{graph_.scalars, {}, graph_.results, graph_.updates};
    new_id_.assign(graph_.nodes.size(), kNone);
    const auto copy_outside = [&](bool is_later) {
      for (NodeId id = 0; id < graph_.size(); ++id) {
        if (is_inside_[id] || is_later_[id] != is_later) continue;
        Node node = graph_[id];
        for (NodeId& operand : node.operands) operand = new_id_[operand];
        new_id_[id] = out.add(std::move(node));
      }
    };
    copy_outside(false);
    const int64_t height = round_up(ceil_div(rows_, chunks), 16);
    for (int64_t first = 0; first < rows_; first += height)
      add_chunk(out, first, std::min(height, rows_ - first));
    for (const NodeId id : exits_) {
      const NodeId first_new = out.size();
      new_id_[id] = gradients::reshaped({&out, new_id_[id]}, graph_[id].type.shape).id;
      mark(out, first_new, id);
      out.nodes[new_id_[id]].name = graph_[id].name;
    }
    copy_outside(true);
    out.renumber_ends(new_id_);
    return pruned(out);
  }

 private:
  bool has_the_rows(NodeId id) const {
    return graph_[id].type.is_fixed() && graph_[id].type.rows() == rows_;
  }
  bool is_wide(NodeId id) const {
    return has_the_rows(id) && graph_[id].type.cols() == graph_[product_].type.cols();
  }

  /// The operands that are taken a chunk at a time, or nothing if the op cannot be.
  std::optional<size_t> chunked_operands(NodeId id) const {
    const Node& node = graph_[id];
    if (sums_the_rows(id)) return node.operands.size();
    if (!has_the_rows(id)) return std::nullopt;
    const auto* view = std::get_if<op::View>(&node.op);
    const auto* reduce = std::get_if<op::Reduce>(&node.op);
    if (node.is<op::Norm>() || (node.is<op::Matmul>() && experts_of(node) == kNone)) return 1;
    const bool keeps_rows = node.is<op::Map, op::Pick, op::Quantize>() ||
                            (view != nullptr && view->map.empty()) ||
                            (reduce != nullptr && reduce->is_along_rows(node.type));
    const auto lines_up = [&](NodeId operand) {
      return has_the_rows(operand) || graph_[operand].type.is_one_row();
    };
    return keeps_rows && std::ranges::all_of(node.operands, lines_up)
               ? std::optional(node.operands.size())
               : std::nullopt;
  }

  bool sums_the_rows(NodeId id) const {
    const Node& node = graph_[id];
    if (!std::ranges::all_of(node.operands, [&](NodeId each) { return has_the_rows(each); }))
      return false;
    if (const auto* reduce = std::get_if<op::Reduce>(&node.op))
      return reduce->reduction == op::Reduction::Sum && node.type.is_one_row() &&
             node.type.cols() == graph_[node.operands[0]].type.cols();
    const auto* contract = std::get_if<op::Contract>(&node.op);
    return contract != nullptr && node.type.rank() == 2 &&
           std::ranges::all_of(contract->labels, [](const std::vector<int>& labels) {
             return labels.size() == 2 && labels[0] == 2 && labels[1] < 2;
           });
  }

  /// The wide values, their readers, and all that lies between those.
  bool find_region() {
    is_later_[product_] = is_inside_[product_] = true;
    for (NodeId id = product_ + 1; id < graph_.size(); ++id) {
      for (const NodeId operand : graph_[id].operands) {
        if (is_later_[operand]) is_later_[id] = true;
        if (is_later_[operand] && is_wide(operand)) is_inside_[id] = true;
      }
    }
    const std::vector<std::vector<NodeId>> readers = readers_of(graph_);
    const std::vector<NodeId> ends = graph_.ends();
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const auto is_inside = [&](NodeId reader) { return is_inside_[reader]; };
      const bool leaves =
          !std::ranges::all_of(readers[id], is_inside) || std::ranges::count(ends, id) != 0;
      const bool is_read_inside = std::ranges::any_of(readers[id], is_inside);
      const bool is_wide_beside =
          is_wide(id) && !leaves && graph_[id].is<op::Map>() && chunked_operands(id);
      if (is_read_inside && (is_later_[id] || is_wide_beside)) is_inside_[id] = true;
      if (!is_inside_[id]) continue;
      const std::optional<size_t> chunked = chunked_operands(id);
      if (!chunked || (sums_the_rows(id) ? is_read_inside : leaves && is_wide(id))) return false;
      for (const NodeId whole : std::span(graph_[id].operands).subspan(*chunked)) {
        if (is_later_[whole] || is_wide(whole)) return false;
      }
      if (leaves) exits_.push_back(id);
    }
    return true;
  }

  void mark(Graph& out, NodeId first_new, NodeId old) const {
    for (Node& node : std::span(out.nodes).subspan(first_new)) {
      node.span = graph_[old].span;
      node.stands_for = graph_[old].stands_for;
    }
  }

  void add_chunk(Graph& out, int64_t first, int64_t height) {
    std::map<NodeId, NodeId> chunk;
    const auto part_of = [&](NodeId id) {
      if (chunk.contains(id)) return chunk[id];
      const TensorType& type = graph_[id].type;
      if (graph_[id].is<op::Number>()) return new_id_[id];
      // A view that all the chunks shared would tie their stages together.
      NodeId source = new_id_[id];
      while (out[source].is<op::View>() && !out[source].body) source = out[source].operands[0];
      const Expr matrix = gradients::reshaped({&out, source}, {{type.rows()}, {type.cols()}});
      return chunk[id] = type.is_one_row() ? matrix.id
                                           : gradients::make(rows_from({first}), {matrix},
                                                             {type.kind, height, type.cols()})
                                                 .id;
    };
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_inside_[id]) continue;
      const NodeId first_new = out.size();
      Node node = graph_[id];
      const size_t chunked = chunked_operands(id).value_or(0);
      for (size_t place = 0; place < node.operands.size(); ++place)
        node.operands[place] =
            place < chunked ? part_of(node.operands[place]) : new_id_[node.operands[place]];
      const bool sums = sums_the_rows(id);
      const TensorType whole{node.type.kind, node.type.rows(), node.type.cols()};
      node.type = {whole.kind, sums ? whole.rows() : height, whole.cols()};
      if (auto* reduce = std::get_if<op::Reduce>(&node.op)) reduce->axes = sums ? 1 : 2;
      chunk[id] = node.is<op::View>() ? node.operands[0] : out.add(std::move(node));

      if (std::ranges::count(exits_, id) != 0) {
        const Expr part{&out, chunk[id]};
        if (first == 0) new_id_[id] = sums ? part.id : gradients::zeros(out, whole).id;
        if (first != 0 || !sums)
          new_id_[id] = gradients::make(op::SetRows{{sums ? 0 : first}, sums},
                                        {{&out, new_id_[id]}, part}, whole)
                            .id;
      }
      mark(out, first_new, id);
    }
  }

  const Graph& graph_;
  NodeId product_;
  int64_t rows_;
  std::vector<bool> is_later_;  ///< It depends on the product.
  std::vector<bool> is_inside_;
  std::vector<NodeId> exits_;
  std::vector<NodeId> new_id_;
};

}  // namespace

std::optional<Graph> in_row_chunks(const Graph& graph, NodeId product) {
  const Node& node = graph[product];
  if (!node.is<op::Matmul>() || !node.type.is_fixed() || node.type.rows() < 2 * kLeastRows ||
      node.type.cols() < kLeastWidening * graph[node.operands[0]].type.cols()) {
    return std::nullopt;
  }
  const int64_t wanted =
      std::clamp<int64_t>(ceil_div(node.type.items(), kChunkItems), 2, kMostChunks);
  return Chunker(graph, product).run(std::min(wanted, node.type.rows() / kLeastRows));
}

}  // namespace logos
