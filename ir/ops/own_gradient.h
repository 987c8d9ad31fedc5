// A value with a custom gradient. It appears only on a tape; see ir/gradients/.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x [, stand-in, target, passed, target, passed...]) -> x. Each target's gradient is its
/// `passed`, computed with this node's gradient in place of the stand-in. With no targets, it stops
/// the gradient.
struct OwnGradient {
  static constexpr Traits kTraits{.is_unique = true, .takes_any_width = true};
  std::string_view name() const { return "own_gradient"; }
  void verify(const Check& check) const;
};

}  // namespace logos::op
