#include "fusion/sorted_pairs.h"

#include <map>

#include "ir/graph_builder.h"

namespace logos {
namespace {

/// `x` with each row repeated side by side, once for each of its experts.
NodeId gather_for_pairs(GraphBuilder& out, NodeId x, const TensorType& experts, const Span& span) {
  Tensor numbers(DType::I64, experts.rows(), experts.cols());
  for (int64_t pair = 0; pair < numbers.size(); ++pair)
    numbers.set_int(pair, pair / experts.cols() + 1);
  const TensorType all{Kind::Int, experts.rows(), experts.cols()};
  NodeId rows = out.add({op::Constant{std::move(numbers)}, {}, all, span});
  if (experts != all) rows = out.add({rows_from({}), {rows}, experts, span});
  const TensorType& type = out.graph()[x].type;
  return out.add(
      {op::Gather{}, {x, rows}, with_width(type, type.cols() * experts.cols(), type.kind), span});
}

}  // namespace

std::vector<NodeId> sort_pairs(Graph& graph, const std::set<NodeId>& products) {
  std::vector<NodeId> new_id;
  std::map<std::pair<NodeId, int64_t>, NodeId> gathers;
  graph = rewritten(graph, [&](Rewriter& out, NodeId id) {
    Node node = out.moved(id);
    const NodeId experts = experts_of(node);
    if (products.contains(id) && experts != kNone && out.graph()[experts].is<op::TopK>() &&
        !node.type.is_one_row() && node.type.rank() == 2 && node.type.kind == Kind::Real) {
      const TensorType choice = out.graph()[experts].type;
      const MatmulShape shape = matmul_shape(out.graph(), node);
      node.operands.push_back(out.add(
          {op::SortPairs{}, {experts}, {Kind::Int, shape.blocks, choice.rows() + 1}, node.span}));
      NodeId& x = node.operands[0];
      if (out.graph()[x].type.cols() == shape.k) {
        const auto [gather, is_first] = gathers.try_emplace({x, choice.cols()});
        if (is_first) gather->second = gather_for_pairs(out, x, choice, node.span);
        x = gather->second;
      }
    }
    return new_id.emplace_back(out.graph().add(std::move(node)));
  });
  return new_id;
}

}  // namespace logos
