#include "ir/ops/rope.h"

#include <fmt/format.h>

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

void rope(int64_t head_width, int64_t first_row, int64_t height, Operands operands, Tensor& out) {
  const int64_t half = operands[1].cols();
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t head = 0; head < out.cols() / head_width; ++head) {
      const Vector x = read(operands[0], row, head, head_width);
      Vector y = x;
      for (int64_t i = 0; i < half; ++i) {
        const double cos = item_at(operands[1], first_row + row % height, i);
        const double sin = item_at(operands[2], first_row + row % height, i);
        y[i] = x[i] * cos - x[i + half] * sin;
        y[i + half] = x[i] * sin + x[i + half] * cos;
      }
      write(out, row, head, y);
    }
  }
}

}  // namespace

std::string op::Rope::attributes(const Node& /*node*/) const {
  return fmt::format(" head_width={}{}", head_width,
                     first_row ? " first_row=" + to_string(*first_row) : "");
}

void op::Rope::verify(const Check& check) const {
  check.takes(3);
  check.gives(Kind::Real, check.operand(0), check.operand(0).cols());
  const TensorType& table = check.operand(1);
  check.require(table.has_rows_of(check.operand(2)) && table.cols() == check.operand(2).cols(),
                "its tables differ");
  check.require(divides(head_width, check.type.cols()) && 2 * table.cols() <= head_width,
                "its heads do not fit its width and tables");
  if (first_row) return check.position(*first_row);
  check.require(table.from_end(2) == check.type.from_end(2) || table.is_one_row(),
                "its tables have the wrong rows");
}

Read op::Rope::reads(const Graph& /*graph*/, const Node& node, size_t operand) const {
  return operand == 0 ? Read{Read::Run, false, node.type.cols() / head_width} : Read{Read::Address};
}

Tensor op::Rope::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  rope(head_width, first_row.value_or(Position{}).value(at.scalars),
       at.node.type.from_end(2).actual().value(at.scalars), at.in, out);
  return out;
}

std::vector<RowUse> op::Rope::row_uses(const Graph& graph, const Node& node) const {
  if (!first_row) return {};
  return {{node.operands[1], *first_row, node.type.from_end(2).actual(),
           graph[node.operands[1]].type.actual_rows(), "reads"}};
}

bool op::Rope::reads_a_scalar() const { return first_row && first_row->scalar != kNone; }

}  // namespace logos
