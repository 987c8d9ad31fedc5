// The marker with which a program asks for tensor parallelism.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x) -> x. Each rank is to hold only its own part of x along `axis`, which counts from 0. A part
/// is a whole number of `unit`s, such as heads.
struct Split {
  int64_t axis = 0;
  int64_t unit = 1;

  static constexpr Traits kTraits{.takes_any_width = true};
  std::string_view name() const { return "split"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace logos::op
