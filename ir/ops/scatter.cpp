#include "ir/ops/scatter.h"

#include <utility>

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

std::string op::SetRows::attributes(const Node& /*node*/) const {
  return " first_row=" + to_string(first_row) + (adds ? " adds" : "") + (wraps ? " wraps" : "");
}

void op::SetRows::verify(const Check& check) const {
  check.takes(2, 3);
  check.position(first_row);
  check.int_column(scattered_rows_of(check.node), check.operand(1));
  check.require(!wraps || (check.node.operands.size() == 2 && !adds && check.type.is_fixed() &&
                           check.operand(1).rows() <= check.type.rows()),
                "it cannot wrap around its table");
  check.require(check.type == check.operand(0), "it lacks its table's type");
  check.gives(check.kind_from_first(2), check.type, check.operand(1).cols());
}

Tensor op::SetRows::evaluate(Evaluation& at) const {
  Tensor table = std::exchange(at.in[0], {}).converted(reference::widest(at.node.type.kind));
  const Tensor& x = at.in[1];
  const int64_t first = first_row.value(at.scalars);
  for (int64_t index = 0; index < x.size(); ++index) {
    // Only a write to a ring goes past the last row.
    const int64_t row = at.in.size() > 2 ? at.in[2].int_at(index / x.cols()) - 1
                                         : (first + index / x.cols()) % table.rows();
    const int64_t target = row * x.cols() + index % x.cols();
    reference::Number item = number_at(x, index);
    if (adds)
      item = apply(info(Pointwise::Add), at.node.type.kind, {number_at(table, target), item});
    set_number(table, target, item);
  }
  return table;
}

Interval op::SetRows::bounds(const Graph& /*graph*/, const Node& node, const BoundsOf& of) const {
  return adds ? Interval{} : hull(of(node.operands[0]), of(node.operands[1]));
}

std::vector<IndexUse> op::SetRows::index_uses(const Graph& graph, const Node& node) const {
  if (scattered_rows_of(node) == kNone) return {};
  return {{2, graph[node.operands[0]].type.actual_rows(), "row"}};
}

std::vector<RowUse> op::SetRows::row_uses(const Graph& graph, const Node& node) const {
  if (scattered_rows_of(node) != kNone || wraps) return {};
  return {{node.operands[0], first_row, graph[node.operands[1]].type.actual_rows(),
           node.type.actual_rows(), "writes"}};
}

bool op::SetRows::reads_a_scalar() const { return first_row.scalar != kNone; }

void op::Copy::verify(const Check& check) const {
  check.takes(1);
  check.require(check.type == check.operand(0), "it lacks its operand's type");
}

Tensor op::Copy::evaluate(Evaluation& at) const { return at.in[0]; }

Interval op::Copy::bounds(const Graph& /*graph*/, const Node& node, const BoundsOf& of) const {
  return of(node.operands[0]);
}

NodeId scattered_rows_of(const Node& node) {
  return node.is<op::SetRows>() && node.operands.size() > 2 ? node.operands[2] : kNone;
}

bool writes_to_ring(const Node& node) {
  return node.is<op::SetRows>() && node.as<op::SetRows>().wraps;
}

}  // namespace logos
