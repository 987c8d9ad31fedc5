#include "ir/ops/gather.h"

#include <cstring>

#include "ir/ops/defining.h"

namespace logos {

void op::Gather::verify(const Check& check) const {
  check.takes(2);
  check.require(check.operand(1).kind == Kind::Int, "its row numbers are not Int");
  check.gives(check.operand(0).kind, check.operand(1),
              check.operand(1).cols() * check.operand(0).cols());
}

Read op::Gather::reads(const Graph& /*graph*/, const Node& /*node*/, size_t operand) const {
  return operand == 0 ? Read{Read::Address} : Read{Read::Memory, /*is_in_own_row=*/true};
}

Tensor gathered(const Tensor& table, const Tensor& ids) {
  const int64_t bytes = bytes_of(table.dtype(), table.cols());
  Tensor out(table.dtype(), ids.rows(), ids.cols() * table.cols());
  for (int64_t index = 0; index < ids.size(); ++index) {
    std::memcpy(out.mutable_bytes() + index * bytes, table.row_bytes(ids.int_at(index) - 1), bytes);
  }
  return out;
}

Tensor op::Gather::evaluate(Evaluation& at) const { return gathered(at.in[0], at.in[1]); }

Interval op::Gather::bounds(const Graph& /*graph*/, const Node& node, const BoundsOf& of) const {
  return of(node.operands[0]);
}

std::vector<IndexUse> op::Gather::index_uses(const Graph& graph, const Node& node) const {
  return {{1, graph[node.operands[0]].type.actual_rows(), "row"}};
}

void op::Pick::verify(const Check& check) const {
  check.takes(2);
  check.gives(check.kind_from_first(1), check.operand(0), check.operand(1).cols());
  check.require(check.operand(1).kind == Kind::Int && check.operand(1).has_rows_of(check.type),
                "it needs Int columns for each row");
}

Read op::Pick::reads(const Graph& /*graph*/, const Node& /*node*/, size_t operand) const {
  return {operand == 0 ? Read::Parts : Read::Item, /*is_in_own_row=*/true};
}

Tensor op::Pick::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  for (int64_t index = 0; index < out.size(); ++index) {
    set_number(out, index,
               reference::number_at(
                   at.in[0], index / out.cols() * at.in[0].cols() + at.in[1].int_at(index) - 1));
  }
  return out;
}

Interval op::Pick::bounds(const Graph& /*graph*/, const Node& node, const BoundsOf& of) const {
  return of(node.operands[0]);
}

std::vector<IndexUse> op::Pick::index_uses(const Graph& graph, const Node& node) const {
  return {{1, {graph[node.operands[0]].type.cols()}, "column"}};
}

}  // namespace logos
