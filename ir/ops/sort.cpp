#include "ir/ops/sort.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

/// `count` flat indices from `first`, best first and ties to the lower.
std::vector<int64_t> ranked(const Tensor& x, int64_t first, int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), first);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return outranks(x, a, b); });
  return order;
}

std::vector<bool> kept_groups(const op::TopK& top, const Tensor& scores, int64_t row) {
  const int64_t width = scores.cols() / top.groups;
  Vector merits(top.groups);
  for (int64_t group = 0; group < top.groups; ++group) {
    const std::vector<int64_t> best = ranked(scores, row * scores.cols() + group * width, width);
    for (int64_t rank = 0; rank < std::min(top.ranking, width); ++rank) {
      merits[group] += scores.real_at(best[rank]);
    }
  }
  const std::vector<int64_t> order = ranked(as_row(merits), 0, top.groups);
  std::vector<bool> kept(top.groups);
  for (int64_t rank = 0; rank < top.kept_groups; ++rank) kept[order[rank]] = true;
  return kept;
}

void top_k(const op::TopK& top, const Tensor& scores, Tensor& out) {
  const int64_t cols = scores.cols();
  for (int64_t row = 0; row < out.rows(); ++row) {
    const std::vector<bool> kept = kept_groups(top, scores, row);
    std::vector<int64_t> order = ranked(scores, row * cols, cols);
    std::erase_if(order, [&](int64_t index) { return !kept[index % cols / (cols / top.groups)]; });
    for (int64_t rank = 0; rank < top.count; ++rank) {
      out.set_int(row * top.count + rank, order[rank] % cols + 1);
    }
  }
}

void sort_pairs(const Tensor& experts, Tensor& out) {
  for (int64_t pair = 0; pair < experts.size(); ++pair) {
    const int64_t first = (experts.int_at(pair) - 1) * out.cols();
    const int64_t last = first + out.cols() - 1;
    out.set_int(first + out.int_at(last), pair + 1);
    out.set_int(last, out.int_at(last) + 1);
  }
}

}  // namespace

void op::Argmax::verify(const Check& check) const {
  check.takes(1);
  check.gives(Kind::Int, TensorType{}, 1);
}

Read op::Argmax::reads(const Graph& /*graph*/, const Node& /*node*/, size_t /*operand*/) const {
  return {Read::Parts};
}

Tensor op::Argmax::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  out.set_int(0, first_maximum(at.in[0], 0, at.in[0].size()) + 1);
  return out;
}

Interval op::Argmax::bounds(const Graph& graph, const Node& node, const BoundsOf& /*of*/) const {
  return Interval::of(1, graph[node.operands[0]].type.items());
}

std::string op::TopK::attributes(const Node& /*node*/) const {
  return fmt::format(" count={} groups={} kept_groups={}{}", count, groups, kept_groups,
                     ranking == 1 ? " by_best" : "");
}

void op::TopK::verify(const Check& check) const {
  check.takes(1);
  check.gives(Kind::Int, check.operand(0), count);
  check.require(divides(groups, check.operand(0).cols()) && kept_groups <= groups &&
                    count <= check.operand(0).cols() / groups * kept_groups,
                "its kept groups do not hold enough columns");
}

Read op::TopK::reads(const Graph& /*graph*/, const Node& /*node*/, size_t /*operand*/) const {
  return {Read::Parts, /*is_in_own_row=*/true};
}

Tensor op::TopK::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  top_k(*this, at.in[0], out);
  return out;
}

Interval op::TopK::bounds(const Graph& graph, const Node& node, const BoundsOf& /*of*/) const {
  return Interval::of(1, graph[node.operands[0]].type.cols());
}

void op::SortPairs::verify(const Check& check) const {
  check.takes(1);
  check.require(check.graph[check.node.operands[0]].is<op::TopK>(),
                "a row could name an expert twice");
  check.gives(Kind::Int, check.type, check.operand(0).rows() + 1);
}

Tensor op::SortPairs::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  sort_pairs(at.in[0], out);
  return out;
}

}  // namespace logos
