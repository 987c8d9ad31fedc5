#include "fusion/sorted_pairs.h"

#include <map>

namespace logos {
namespace {

/// `x` with each row repeated side by side, once for each of its experts.
NodeId gather_for_pairs(Graph& graph, NodeId x, TensorType experts, const Span& span) {
  Tensor numbers(DType::I64, experts.rows, experts.cols);
  for (int64_t pair = 0; pair < numbers.size(); ++pair)
    numbers.set_int(pair, pair / experts.cols + 1);
  const TensorType all{Kind::Int, experts.rows, experts.cols};
  NodeId rows = graph.add({op::Constant{std::move(numbers)}, {}, all, span});
  if (experts != all) rows = graph.add({op::Rows{}, {rows}, experts, span});
  TensorType type = graph[x].type;
  type.cols *= experts.cols;
  return graph.add({op::Gather{}, {x, rows}, type, span});
}

}  // namespace

std::vector<NodeId> sort_pairs(Graph& graph, const std::set<NodeId>& products) {
  Graph out{graph.scalars, {}, graph.results, graph.updates};
  std::vector<NodeId> new_id;
  std::map<std::pair<NodeId, int64_t>, NodeId> sorts;
  std::map<std::pair<NodeId, int64_t>, NodeId> gathers;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = new_id[operand];
    const NodeId experts = experts_of(node);
    if (products.contains(id) && experts != kNone && out[experts].is<op::TopK>() &&
        !node.type.is_one_row() && node.type.kind == Kind::Real) {
      const TensorType choice = out[experts].type;
      const MatmulShape shape = matmul_shape(out, node);
      const auto [sort, is_new] = sorts.try_emplace({experts, shape.blocks});
      if (is_new) {
        const TensorType lists{Kind::Int, shape.blocks, choice.rows + 1};
        sort->second = out.add({op::SortPairs{}, {experts}, lists, node.span});
      }
      node.operands.push_back(sort->second);

      NodeId& x = node.operands[0];
      if (out[x].type.cols == shape.k) {
        const auto [gather, is_first] = gathers.try_emplace({x, choice.cols});
        if (is_first) gather->second = gather_for_pairs(out, x, choice, node.span);
        x = gather->second;
      }
    }
    new_id.push_back(out.add(std::move(node)));
  }
  out.renumber_ends(new_id);
  graph = std::move(out);
  return new_id;
}

}  // namespace logos
