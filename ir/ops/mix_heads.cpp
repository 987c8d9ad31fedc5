#include "ir/ops/mix_heads.h"

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

void mix_heads(const Tensor& x, const Tensor& weights, Tensor& out) {
  for (int64_t row = 0; row < out.rows(); ++row) {
    Vector sum(out.cols());
    for (int64_t head = 0; head < weights.cols(); ++head) {
      add_scaled(sum, item_at(weights, row, head), read(x, row, head, out.cols()));
    }
    write(out, row, 0, sum);
  }
}

}  // namespace

void op::MixHeads::verify(const Check& check) const {
  check.takes(2);
  check.require(check.operand(0).has_rows_of(check.operand(1)) &&
                    divides(check.operand(1).cols(), check.operand(0).cols()),
                "it needs a weight for each row and head");
  check.gives(Kind::Real, check.operand(0), check.operand(0).cols() / check.operand(1).cols());
}

Read op::MixHeads::reads(const Graph& /*graph*/, const Node& /*node*/, size_t /*operand*/) const {
  return {Read::Parts, /*is_in_own_row=*/true};
}

Tensor op::MixHeads::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  mix_heads(at.in[0], at.in[1], out);
  return out;
}

}  // namespace logos
