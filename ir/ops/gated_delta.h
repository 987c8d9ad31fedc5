// The gated delta rule.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (q, k, v, gate, beta, decay, norm weight [, sequences], state). The state has a row for each of
/// v's columns, as wide as a key; `sequences` is as for CausalConv.
struct GatedDelta {
  int64_t heads;
  int64_t groups;
  double epsilon;
  bool sigmoid_gate = false;
  bool groups_neighbours = false;  ///< Head h reads group h div (heads / groups), not h mod groups.

  static constexpr Traits kTraits{.is_costly = true, .is_recurrent = true, .is_unique = true};
  std::string_view name() const { return "gated_delta"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
  std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) const;
};

}  // namespace logos::op
