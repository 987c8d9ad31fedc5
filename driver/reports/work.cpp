#include "driver/reports/work.h"

#include <algorithm>

#include "ir/body.h"

namespace logos {
namespace {

using Scalars = std::span<const int64_t>;

void count_product(const Plan& plan, Scalars scalars, const Task& task, NodeId id, Work& work) {
  const Node& node = plan.graph[id];
  const MatmulShape shape = matmul_shape(plan.graph, node);
  const int64_t uses = node.type.actual_rows().value(scalars) * node.as<op::Matmul>().heads;
  work.flops += 2 * uses * shape.k * shape.n;

  const auto panel = task.panels.find(id);
  const BufferId weight =
      panel != task.panels.end() ? panel->second : plan.buffer_of[node.operands[1]];
  const DType stored = weight == kNone ? DType::F32 : plan.buffers[weight].layout.dtype;
  work.weight_bytes += bytes_of(stored, std::min(uses, shape.blocks) * shape.k * shape.n);
}

void count_attention(const Graph& graph, Scalars scalars, const Node& node, Work& work) {
  const auto& attention = node.as<op::Attention>();
  const int64_t widths = graph[node.operands[0]].type.cols() + node.type.cols();
  // Axes before the last two are a batch, and a query sees only the keys of its own sequence.
  const auto length_of = [&](const Node& of) {
    return of.type.from_end(2).actual().value(scalars);
  };
  const int64_t queries = length_of(node);
  for (int64_t row = 0; row < node.type.actual_rows().value(scalars); ++row) {
    int64_t keys = attention.first_query.value(scalars) + row % queries + 1;
    if (attention.sees_all_keys) keys = length_of(graph[node.operands[1]]);
    if (attention.window != 0) keys = std::min(keys, attention.window);
    if (attention.chunk != 0) keys = (keys - 1) % attention.chunk + 1;
    work.flops += 2 * keys * widths;
  }
}

/// A fold whose ends differ from item to item counts as one term, so this is a lower bound.
int64_t terms_of(const Graph& body, Scalars scalars, const Node& fold) {
  const auto end = [&](size_t operand) -> std::optional<int64_t> {
    const Node& node = body[fold.operands[operand]];
    return node.is<op::RunTime>() ? node.as<op::RunTime>().value.value(scalars) : literal_of(node);
  };
  const std::optional<int64_t> first = end(0);
  const std::optional<int64_t> last = end(1);
  return first && last ? std::max<int64_t>(*last - *first + 1, 0) : 1;
}

/// A batched matrix multiplication or a convolution: a multiply-add for each term of its longest
/// nest of sums.
void count_contraction(Scalars scalars, const Node& node, Work& work) {
  const Graph& body = *node.body;
  std::vector<int64_t> terms;
  for (const Node& part : body.nodes) {
    int64_t within = 0;
    for (const NodeId operand : part.operands) within = std::max(within, terms[operand]);
    if (part.is<op::Fold>()) within = std::max<int64_t>(within, 1) * terms_of(body, scalars, part);
    terms.push_back(within);
  }
  const int64_t items =
      node.type.actual_rows().value(scalars) * node.type.from_end(1).actual().value(scalars);
  work.flops += 2 * items * std::ranges::max(terms);
}

}  // namespace

Work work_of(const Plan& plan, const Stage& stage, std::span<const int64_t> scalars) {
  Work work;
  for (const Task& task : stage.tasks) {
    if (task.phase == Phase::Merge) continue;
    for (const NodeId id : task.nodes) {
      const Node& node = plan.graph[id];
      if (node.is<op::Matmul>()) {
        count_product(plan, scalars, task, id, work);
      } else if (node.is<op::Attention>()) {
        count_attention(plan.graph, scalars, node, work);
      } else if (task.skeleton == Skeleton::Contract && node.is<op::Contract, op::Formula>()) {
        count_contraction(scalars, node, work);
      }
    }
  }
  return work;
}

}  // namespace logos
