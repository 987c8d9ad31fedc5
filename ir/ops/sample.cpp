#include "ir/ops/sample.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

double least_kept_logit(const op::Sample& sample, Vector logits,
                        const std::function<double(double)>& weight_of) {
  std::erase_if(logits, [](double logit) { return std::isnan(logit); });
  std::ranges::sort(logits, std::greater{});
  double least = -kInfinity;
  if (sample.top_k != 0 && sample.top_k < std::ssize(logits)) least = logits[sample.top_k - 1];
  std::erase_if(logits, [&](double logit) { return logit < least; });
  if (sample.top_p == 1) return least;
  double missing = sample.top_p *
                   std::transform_reduce(logits.begin(), logits.end(), 0.0, std::plus{}, weight_of);
  for (const double logit : logits) {
    least = logit;
    missing -= weight_of(logit);
    if (missing <= 0) break;
  }
  return least;
}

void draw(const op::Sample& sample, Operands operands, Tensor& out) {
  const int64_t cols = operands[0].cols();
  for (int64_t row = 0; row < out.rows(); ++row) {
    if (sample.temperature == 0 && operands.size() < 3) {
      out.set_int(row, first_maximum(operands[0], row * cols, cols) + 1);
      continue;
    }
    Vector x = read(operands[0], row, 0, cols);
    for (int64_t col = 0; col < cols; ++col) {
      if (operands.size() < 3 || item_at(operands[2], row, col) == 0) continue;
      x[col] = x[col] > 0 ? x[col] / sample.penalty : x[col] * sample.penalty;
    }
    if (sample.temperature != 0) {
      const double peak = std::accumulate(x.begin(), x.end(), -kInfinity,
                                          [](double a, double b) { return std::fmax(a, b); });
      const auto weight_of = [&](double logit) {
        return std::exp((logit - peak) / sample.temperature);
      };
      const double least = least_kept_logit(sample, x, weight_of);
      for (int64_t col = 0; col < cols; ++col) {
        const double weight = weight_of(x[col]);
        const bool is_dropped = x[col] < least || weight < sample.min_p;
        x[col] = is_dropped
                     ? 0
                     : weight / -std::log(op::Sample::noise(operands[1].int_at(row), col + 1));
      }
    }
    out.set_int(row, first_maximum(as_row(x), 0, cols) + 1);
  }
}

}  // namespace

std::string op::Sample::attributes(const Node& /*node*/) const {
  return fmt::format(" temperature={} top_k={} top_p={} min_p={} penalty={}",
                     is_given_temperature ? "given" : fmt::to_string(temperature), top_k, top_p,
                     min_p, penalty);
}

void op::Sample::verify(const Check& check) const {
  check.takes(2, is_given_temperature ? 4 : 3);
  check.gives(Kind::Int, check.operand(0), 1);
  check.int_column(check.node.operands[1], check.type);
  check.require(!has_seen(check.node) || (check.operand(2).has_rows_of(check.type) &&
                                          check.operand(2).cols() == check.operand(0).cols()),
                "it needs to know of each logit whether it was seen");
  check.require(temperature >= 0 && top_k >= 0 && top_p > 0 && top_p <= 1 && min_p >= 0 &&
                    min_p <= 1 && penalty > 0,
                "a setting is out of range");
}

Read op::Sample::reads(const Graph& /*graph*/, const Node& node, size_t operand) const {
  return {Read::Memory,
          /*is_in_own_row=*/!is_given_temperature || operand + 1 < node.operands.size()};
}

Tensor op::Sample::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  Sample settings = *this;
  if (is_given_temperature) settings.temperature = std::max(0.0, at.in.back().real_at(0));
  draw(settings, std::span(at.in).first(has_seen(at.node) ? 3 : 2), out);
  return out;
}

Interval op::Sample::bounds(const Graph& graph, const Node& node, const BoundsOf& /*of*/) const {
  return Interval::of(1, graph[node.operands[0]].type.cols());
}

bool op::Sample::has_seen(const Node& node) const {
  return node.operands.size() > (is_given_temperature ? 3U : 2U);
}

}  // namespace logos
