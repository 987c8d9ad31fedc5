// A causal depthwise convolution along the rows, which keeps its latest inputs as state.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x, weight [, sequences], state). The weight and the state are taps by width. Given `sequences`
/// (Int, one column) the state is a stack of such states, and each row advances the one it names.
struct CausalConv {
  static constexpr Traits kTraits{.is_costly = true, .is_recurrent = true, .is_unique = true};
  std::string_view name() const { return "causal_conv"; }
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) const;
};

}  // namespace logos::op
