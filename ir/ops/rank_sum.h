// A sum across processes.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x) -> Real: the sum, in the order of the ranks, of the x that each of `ranks` processes has.
struct RankSum {
  int64_t ranks = 1;

  static constexpr Traits kTraits{.is_unique = true};
  std::string_view name() const { return "rank_sum"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace logos::op
