#include "ir/indices.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

namespace logos {
namespace {

std::vector<IndexUse> attention_uses(const Graph& graph, const Node& node) {
  const auto& attention = node.as<op::Attention>();
  const AttentionPlaces places = places_of(attention);
  std::vector<IndexUse> uses;
  if (attention.has_positions)
    uses.push_back({places.positions, last_position(graph, node), "position"});
  if (attention.page_rows != 0) {
    uses.push_back({places.pages,
                    {graph[node.operands[1]].type.rows / attention.page_rows},
                    attention.page_rows == 1 ? "row" : "page",
                    /*are_pages=*/true});
  }
  return uses;
}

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

/// Within this a double holds every Int, and no sum or product has wrapped.
bool is_bounded(Interval x) { return x.is_within(-(int64_t{1} << 53), int64_t{1} << 53); }

class Bounds {
 public:
  explicit Bounds(const Graph& graph) : graph_(graph) {}

  Interval of(NodeId id, int depth = 0) {
    if (const auto known = known_.find(id); known != known_.end()) return known->second;
    if (depth > kDeepest) return {};
    return known_[id] = compute(graph_[id], depth + 1);
  }

 private:
  static constexpr int kDeepest = 200;

  static Interval counting_to(int64_t last) { return {1, static_cast<double>(last)}; }

  Interval compute(const Node& node, int depth) {
    if (const auto* number = std::get_if<op::Number>(&node.op)) {
      return {static_cast<double>(number->integer), static_cast<double>(number->integer)};
    }
    if (node.is<op::Constant>()) return interval_of(node.as<op::Constant>().whole());
    if (node.is_leaf()) return {};
    const TensorType& first = graph_[node.operands[0]].type;
    if (node.is<op::TopK, op::Sample>()) return counting_to(first.cols);
    if (node.is<op::Argmax>()) return counting_to(first.rows * first.cols);
    if (node.is<op::Slice, op::Rows, op::Gather, op::Transpose, op::Reshape, op::Pick,
                op::Copy>() ||
        (node.is<op::RowReduce>() && node.as<op::RowReduce>().reduction == op::Reduction::Max)) {
      return of(node.operands[0], depth);
    }
    if (node.is<op::Join, op::SetRows>()) {
      return hull(of(node.operands[0], depth), of(node.operands[1], depth));
    }
    if (!node.is<op::Map>()) return {};
    std::vector<Interval> operands;
    for (const NodeId operand : node.operands) {
      operands.push_back(graph_[operand].type.kind == Kind::Int ? of(operand, depth) : Interval{});
    }
    return interval_of(node.as<op::Map>().function, operands);
  }

  const Graph& graph_;
  std::map<NodeId, Interval> known_;
};

}  // namespace

Position last_position(const Graph& graph, const Node& attention) {
  // Chosen rows may be fewer than the rows before a query.
  const bool has_chosen_rows = attention.as<op::Attention>().page_rows == 1;
  const Position keys = key_count(graph, attention);
  return has_chosen_rows ? Position{std::max(keys.offset, graph[attention.operands[1]].type.rows)}
                         : keys;
}

std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) {
  const auto type = [&](size_t operand) { return graph[node.operands[operand]].type; };
  if (node.is<op::Attention>()) return attention_uses(graph, node);
  if (node.is<op::Gather>()) return {{1, type(0).actual_rows(), "row"}};
  if (node.is<op::Pick>()) return {{1, {type(0).cols}, "column"}};
  if (experts_of(node) != kNone) return {{2, {matmul_shape(graph, node).blocks}, "expert"}};
  if (scattered_rows_of(node) != kNone) return {{2, type(0).actual_rows(), "row"}};
  if (sequences_of(node) == kNone) return {};
  const size_t state = node.operands.size() - 1;
  const int64_t each = node.is<op::CausalConv>() ? type(1).rows : node.type.cols;
  return {{state - 1, {type(state).rows / each}, "sequence"}};
}

std::vector<RowUse> row_uses(const Graph& graph, const Node& node) {
  const auto rows = [&](size_t operand) {
    return graph[node.operands[operand]].type.actual_rows();
  };
  const Position own_rows = node.type.actual_rows();
  if (const auto* rope = std::get_if<op::Rope>(&node.op); rope != nullptr && rope->first_row) {
    return {{node.operands[1], *rope->first_row, own_rows, rows(1), "reads"}};
  }
  if (node.is<op::Rows>()) {
    return {{node.operands[0], node.as<op::Rows>().first_row, own_rows, rows(0), "reads"}};
  }
  if (node.is<op::SetRows>() && scattered_rows_of(node) == kNone) {
    return {{node.operands[0], node.as<op::SetRows>().first_row, rows(1), rows(0), "writes"}};
  }
  const auto* attention = std::get_if<op::Attention>(&node.op);
  if (attention == nullptr || attention->sees_all_keys) return {};
  const NodeId keys = node.operands[1];
  std::vector<RowUse> uses;
  if (!attention->has_positions) {
    uses.push_back(
        {keys, attention->first_query, own_rows, last_position(graph, node), "attends from"});
  }
  if (const std::optional<Position>& last = attention->prefix) {
    uses.push_back({keys, {0}, {last->offset + 1, last->scalar}, rows(1), "has a prefix of"});
  }
  return uses;
}

void check_indices(const Graph& graph, const Node& node, std::span<const Tensor* const> operands,
                   std::span<const int64_t> scalars) {
  for (const IndexUse& use : index_uses(graph, node)) {
    const Tensor* indices = operands[use.operand];
    if (indices == nullptr) continue;
    const int64_t count = use.count.value(scalars);
    for (int64_t item = 0; item < indices->size(); ++item) {
      const int64_t value = indices->int_at(item);
      if (value >= 1 && value <= count) continue;
      const int64_t cols = graph[node.operands[use.operand]].type.cols;
      if (use.are_pages &&
          item % cols >= pages_reached(node.as<op::Attention>(), operands, scalars, item / cols)) {
        continue;
      }
      throw Error({.code = "E0504",
                   .span = node.span,
                   .headline = fmt::format("item {0} names {1} {2}, but there are {1}s 1 to {3}",
                                           item + 1, use.noun, value, count),
                   .help = value == 0 ? "everything counts from 1" : ""});
    }
  }
}

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Interval interval_of(Pointwise function, const std::vector<Interval>& operands) {
  using enum Pointwise;
  const Interval a = operands.front();
  const Interval b = operands.back();
  switch (function) {
    case Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Relu: return {std::max(a.low, 0.0), std::max(a.high, 0.0)};
    case Modulo: return {0, b.high - 1};
    case Where: return hull(operands[1], b);
    default: break;
  }
  if (info(function).compares) return {0, 1};
  // The rest may wrap.
  if (!is_bounded(a) || !is_bounded(b)) return {};
  Interval result;
  if (function == Add) result = {a.low + b.low, a.high + b.high};
  if (function == Subtract) result = {a.low - b.high, a.high - b.low};
  if (function == FloorDivide) result = {std::floor(a.low / b.low), std::floor(a.high / b.low)};
  if (function == Negate) result = {-a.high, -a.low};
  if (function == Abs) result = {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high)};
  if (function == Multiply) {
    const auto [low, high] =
        std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    result = {low, high};
  }
  return is_bounded(result) ? result : Interval{};
}

Interval interval_of(const Tensor& items) {
  Interval ends = Interval::of(items.int_at(0), items.int_at(0));
  for (int64_t index = 1; index < items.size(); ++index) {
    ends = hull(ends, Interval::of(items.int_at(index), items.int_at(index)));
  }
  return ends;
}

Interval interval_of(const Graph& graph, NodeId id) { return Bounds(graph).of(id); }

}  // namespace logos
