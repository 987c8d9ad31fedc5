// The weighted sum of a row's heads.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x, weights). x is m by heads * n and weights m by heads; the result is the weighted sum, m by
/// n.
struct MixHeads {
  std::string_view name() const { return "mix_heads"; }
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace logos::op
