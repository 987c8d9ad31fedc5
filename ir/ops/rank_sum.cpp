#include "ir/ops/rank_sum.h"

#include <fmt/format.h>

#include "ir/ops/defining.h"

namespace logos {

std::string op::RankSum::attributes(const Node& /*node*/) const {
  return fmt::format(" ranks={}", ranks);
}

void op::RankSum::verify(const Check& check) const {
  check.takes(1);
  check.gives(Kind::Real, check.operand(0), check.operand(0).cols());
  check.require(ranks >= 1, "it has no ranks");
}

Read op::RankSum::reads(const Graph& /*graph*/, const Node& /*node*/, size_t /*operand*/) const {
  return {Read::Memory, /*is_in_own_row=*/true};
}

Tensor op::RankSum::evaluate(Evaluation& at) const {
  if (ranks == 1) return at.in[0].converted(DType::F64);
  throw Error({"E0507", at.node.span, "the reference evaluator runs on one rank alone"});
}

}  // namespace logos
