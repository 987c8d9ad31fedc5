#include "ir/ops/gated_delta.h"

#include <fmt/format.h>

#include <cmath>

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

double sigmoid(double x) { return info(Pointwise::Sigmoid).real({x}); }

void gated_delta(const op::GatedDelta& delta, Operands operands, Tensor& state, Tensor& out) {
  const int64_t key_width = state.cols();
  const int64_t width = out.cols() / delta.heads;
  const Tensor& norm_weight = operands[6];
  for (int64_t row = 0; row < out.rows(); ++row) {
    const int64_t first = operands.size() > 8 ? (operands[7].int_at(row) - 1) * out.cols() : 0;
    for (int64_t head = 0; head < delta.heads; ++head) {
      const int64_t group =
          delta.groups_neighbours ? head / (delta.heads / delta.groups) : head % delta.groups;
      const Vector query = read(operands[0], row, group, key_width);
      const Vector key = read(operands[1], row, group, key_width);
      const Vector value = read(operands[2], row, head, width);
      const Vector gate = read(operands[3], row, head, width);
      const double beta = item_at(operands[4], row, head);
      const double decay = item_at(operands[5], row, head);

      Vector y(width);
      for (int64_t i = 0; i < width; ++i) {
        Vector memory = read(state, first + head * width + i, 0, key_width);
        for (double& element : memory) element *= decay;
        add_scaled(memory, beta * (value[i] - dot(memory, key)), key);
        write(state, first + head * width + i, 0, memory);
        y[i] = dot(memory, query) / std::sqrt(static_cast<double>(key_width));
      }
      rms_normalize(y, delta.epsilon);
      for (int64_t i = 0; i < width; ++i) {
        y[i] *= norm_weight.real_at(i) * sigmoid(gate[i]) * (delta.sigmoid_gate ? 1 : gate[i]);
      }
      write(out, row, head, y);
    }
  }
}

}  // namespace

std::string op::GatedDelta::attributes(const Node& /*node*/) const {
  return fmt::format(" heads={} groups={} epsilon={}{}{}", heads, groups, epsilon,
                     sigmoid_gate ? " sigmoid_gate" : "", groups_neighbours ? " neighbours" : "");
}

void op::GatedDelta::verify(const Check& check) const {
  check.takes(8, 9);
  const int64_t key_cols = check.operand(0).cols();
  const int64_t value_cols = check.operand(2).cols();
  check.require(divides(groups, key_cols) && divides(heads, value_cols),
                "its groups and heads do not divide its keys and values");
  check.require(!groups_neighbours || divides(groups, heads), "its groups do not divide its heads");
  check.gives(Kind::Real, check.operand(0), value_cols);
  size_t index = 1;
  for (const int64_t cols : {key_cols, value_cols, value_cols, heads, heads}) {
    const TensorType& x = check.operand(index++);
    check.require(x.has_rows_of(check.type) && x.cols() == cols, "an operand has the wrong shape");
  }
  check.require(has_shape(check.operand(6), 1, value_cols / heads),
                "its norm weight is not one head wide");
  check.state(value_cols, key_cols / groups);
}

Tensor op::GatedDelta::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  at.second = at.in.back().converted(DType::F64);
  gated_delta(*this, at.in, at.second, out);
  return out;
}

std::vector<IndexUse> op::GatedDelta::index_uses(const Graph& graph, const Node& node) const {
  if (sequences_of(node) == kNone) return {};
  return {sequence_use(graph, node, node.type.cols())};
}

}  // namespace logos
