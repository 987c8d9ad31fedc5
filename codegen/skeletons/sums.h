// Sums of many terms, whose error must not grow with their number.
#pragma once

#include "codegen/skeletons/builder.h"

namespace logos::tile {

/// The number of terms that can be added in sequence with an error of only a few roundings.
inline constexpr int64_t kTermsInRun = 16;

/// Gives `sum` with the terms of the step that starts at `index` added.
using AddStep = std::function<Value(Value index, Value sum)>;

/// Sums from 0 to `end`, `step` at a time. Each group of `run` steps is summed starting from
/// `zero`, and the groups are then added with compensated summation.
Value long_sum(Value end, int64_t step, int64_t run, Value zero, const AddStep& add_step);

}  // namespace logos::tile
