#include "ir/indices.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>

namespace logos {
namespace {

/// How many of its pages a query reaches.
int64_t pages_reached(const op::Attention& attention, std::span<const Tensor* const> operands,
                      std::span<const int64_t> scalars, int64_t row) {
  int64_t last = attention.first_query.value(scalars) + row + 1;
  if (attention.has_positions) {
    const Tensor* given = operands[places_of(attention).positions];
    if (given == nullptr) return std::numeric_limits<int64_t>::max();
    last = given->int_at(row);
  }
  if (attention.prefix) last = std::max(last, attention.prefix->value(scalars) + 1);
  return ceil_div(last, attention.page_rows);
}

class Bounds {
 public:
  explicit Bounds(const Graph& graph) : graph_(graph) {}

  Interval of(NodeId id, int depth = 0) {
    if (const auto known = known_.find(id); known != known_.end()) return known->second;
    if (depth > kDeepest) return {};
    return known_[id] = bounds_of(graph_, graph_[id],
                                  [&](NodeId operand) { return of(operand, depth + 1); });
  }

 private:
  static constexpr int kDeepest = 200;

  const Graph& graph_;
  std::map<NodeId, Interval> known_;
};

}  // namespace

void check_indices(const Graph& graph, const Node& node, std::span<const Tensor* const> operands,
                   std::span<const int64_t> scalars) {
  for (const IndexUse& use : index_uses(graph, node)) {
    const Tensor* indices = operands[use.operand];
    if (indices == nullptr) continue;
    const int64_t count = use.count.value(scalars);
    for (int64_t item = 0; item < indices->size(); ++item) {
      const int64_t value = indices->int_at(item);
      if (value >= 1 && value <= count) continue;
      const int64_t cols = graph[node.operands[use.operand]].type.cols();
      // A list that all the queries share is checked whole.
      const bool is_shared = indices->rows() < node.type.actual_rows().value(scalars);
      if (use.are_pages && !is_shared &&
          item % cols >= pages_reached(node.as<op::Attention>(), operands, scalars, item / cols)) {
        continue;
      }
      const Node& source = graph[before_reshapes(graph, node.operands[use.operand])];
      if (source.is<op::Input>() && source.as<op::Input>().storage.counts_from_zero) {
        throw Error({"E0504", node.span,
                     fmt::format("item {} of `{}` must be from 0 to {}, but it is {}", item + 1,
                                 source.name, count - 1, value - 1)});
      }
      throw Error({.code = "E0504",
                   .span = node.span,
                   .headline = fmt::format("item {0} names {1} {2}, but there are {1}s 1 to {3}",
                                           item + 1, use.noun, value, count),
                   .help = value == 0 ? "everything counts from 1" : ""});
    }
  }
}

Interval interval_of(const Graph& graph, NodeId id) { return Bounds(graph).of(id); }

}  // namespace logos
