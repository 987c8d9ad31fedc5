#include "ir/ops/join.h"

#include <fmt/format.h>

#include "ir/ops/defining.h"

namespace logos {

std::string op::Join::attributes(const Node& /*node*/) const {
  return fmt::format(" heads={}", heads);
}

void op::Join::verify(const Check& check) const {
  check.takes(2);
  check.require(check.operand(0).has_rows_of(check.operand(1)) &&
                    divides(heads, check.operand(0).cols()) &&
                    divides(heads, check.operand(1).cols()),
                "its operands do not have the same rows and heads");
  check.gives(check.kind_from_first(2), check.operand(0),
              check.operand(0).cols() + check.operand(1).cols());
}

Read op::Join::reads(const Graph& /*graph*/, const Node& /*node*/, size_t /*operand*/) const {
  return {Read::Item, /*is_in_own_row=*/true};
}

Tensor op::Join::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  int64_t target = 0;
  for (int64_t head = 0; head < out.rows() * heads; ++head) {
    for (const Tensor& part : at.in) {
      const int64_t width = part.cols() / heads;
      for (int64_t col = 0; col < width; ++col)
        set_number(out, target++, reference::number_at(part, head * width + col));
    }
  }
  return out;
}

Interval op::Join::bounds(const Graph& /*graph*/, const Node& node, const BoundsOf& of) const {
  return hull(of(node.operands[0]), of(node.operands[1]));
}

}  // namespace logos
