#include "ir/ops/causal_conv.h"

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

void causal_conv(Operands operands, Tensor& state, Tensor& out) {
  const int64_t taps = operands[1].rows();
  for (int64_t row = 0; row < out.rows(); ++row) {
    const int64_t first = operands.size() > 3 ? (operands[2].int_at(row) - 1) * taps : 0;
    for (int64_t col = 0; col < out.cols(); ++col) {
      double sum = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const double value =
            tap + 1 < taps ? item_at(state, first + tap + 1, col) : item_at(operands[0], row, col);
        state.set_real((first + tap) * out.cols() + col, value);
        sum += value * item_at(operands[1], tap, col);
      }
      out.set_real(row * out.cols() + col, sum);
    }
  }
}

}  // namespace

void op::CausalConv::verify(const Check& check) const {
  check.takes(3, 4);
  check.gives(Kind::Real, check.operand(0), check.operand(0).cols());
  const int64_t taps = check.operand(1).rows();
  check.require(has_shape(check.operand(1), taps, check.type.cols()),
                "its weight is not taps by width");
  check.state(taps, check.type.cols());
}

Read op::CausalConv::reads(const Graph& /*graph*/, const Node& /*node*/, size_t operand) const {
  return {operand == 0 ? Read::Parts : Read::Memory};
}

Tensor op::CausalConv::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  at.second = at.in.back().converted(DType::F64);
  causal_conv(at.in, at.second, out);
  return out;
}

std::vector<IndexUse> op::CausalConv::index_uses(const Graph& graph, const Node& node) const {
  if (sequences_of(node) == kNone) return {};
  return {sequence_use(graph, node, graph[node.operands[1]].type.rows())};
}

}  // namespace logos
