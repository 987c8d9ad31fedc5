// Norms and softmax.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

enum class NormKind : uint8_t { Rms, Layer, L2, Softmax };

/// (x [, weight [, bias]]). Normalises each run of `segment` columns, which divides the width.
/// The weight and the bias are 1 by `segment`.
struct Norm {
  NormKind kind;
  int64_t segment;
  double epsilon = 0;

  static constexpr Traits kTraits{.takes_any_width = true};
  std::string_view name() const;
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace logos::op
