// Rounding to a low-precision format.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x) -> Real: x rounded to F16, BF16, Bool or Q8_0, and stored in that format. A load-time x may
/// also become Q4_0 or Q5_0. No other op rounds a value to less than float32.
struct Quantize {
  DType format;

  static constexpr Traits kTraits{.is_a_store = true, .takes_any_width = true};
  std::string_view name() const { return "quantize"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace logos::op
