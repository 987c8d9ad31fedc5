#include "fusion/slow_on_cpu.h"

#include <fmt/format.h>

#include <algorithm>

#include "fusion/reach.h"

namespace logos {
namespace {

/// With fewer rows, the launch is a large part of a kernel's time, so fusing pays anyway.
constexpr int64_t kManyRows = 128;

bool computes(const Task& task, NodeId id) { return std::ranges::binary_search(task.nodes, id); }

Refusal repeats(const Node& anchor, const Node& part) {
  return {fmt::format("it would be slower: each worker's share of {} would repeat {}",
                      mention(anchor), mention(part))};
}

/// Workers divide a matmul's columns, so each would repeat a fused layer norm for every row.
void check_repeated_norm(const Graph& graph, const Task& task) {
  const Node& product = graph[task.anchor];
  if (!product.is<op::Matmul>() || !graph[product.operands[1]].is<op::Constant, op::Quantize>())
    return;
  for (NodeId id = product.operands[0]; computes(task, id); id = graph[id].operands[0]) {
    const auto* norm = std::get_if<op::Norm>(&graph[id].op);
    if (norm != nullptr && norm->kind == op::NormKind::Layer) throw repeats(product, graph[id]);
  }
}

/// Each tile copies its part of both sides, which pays only if it is tall and computes neither
/// side.
void check_tiles_of_variables(const Graph& graph, const Task& task, const Limits& limits) {
  const Node& product = graph[task.anchor];
  for (NodeId id : product.operands) {
    while (computes(task, id) && graph[id].is<op::View>()) id = graph[id].operands[0];
    if (computes(task, id)) throw repeats(product, graph[id]);
  }
  if (task.whole_head && kManyRows * (task.domain.cols() / task.heads) > limits.tile_elements) {
    throw Refusal{fmt::format("it would be slower: tiles that hold whole rows of {} would be short",
                              mention(product))};
  }
}

/// Refuses to recompute slow terms that are stored anyway. For example, a bias's gradient sums a
/// tensor that the weight's gradient needs in memory.
void check_sum_of_stored(const Graph& graph, const Task& task, const std::set<NodeId>& stored) {
  const auto is_slow = [&](NodeId id) {
    return graph[id].is<op::Map>() && info(graph[id].as<op::Map>().function).is_slow;
  };
  const NodeId terms = graph[task.anchor].operands[0];
  if (stored.contains(terms) && graph[terms].type.rows() >= kManyRows &&
      std::ranges::any_of(cone_of(graph, task.nodes, {terms}), is_slow)) {
    throw Refusal{fmt::format("it would be slower: {} would compute {} a second time",
                              mention(graph[task.anchor]), mention(graph[terms]))};
  }
}

}  // namespace

bool multiplies_variables(const Graph& graph, const Task& task) {
  const Node& product = graph[task.anchor];
  const auto is_fixed = [&](NodeId id) {
    while (graph[id].is<op::View>()) id = graph[id].operands[0];
    return graph[id].is<op::Constant, op::Quantize>();
  };
  return task.skeleton == Skeleton::Contract && product.is<op::Matmul, op::Contract>() &&
         product.operands.size() == 2 && std::ranges::none_of(product.operands, is_fixed);
}

void check_speed_on_cpu(const Graph& graph, const Task& task, const std::set<NodeId>& stored,
                        const Limits& limits) {
  const Node& anchor = graph[task.anchor];
  if (anchor.is<op::Reduce>()) check_sum_of_stored(graph, task, stored);
  if (task.domain.rows() < kManyRows || anchor.type.cols() <= limits.columns_per_task) return;
  check_repeated_norm(graph, task);
  if (multiplies_variables(graph, task)) check_tiles_of_variables(graph, task, limits);
}

}  // namespace logos
