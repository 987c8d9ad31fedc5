// Sums of many terms, whose error must not grow with their number.
#pragma once

#include "codegen/skeletons/builder.h"

namespace logos::tile {

/// How many terms a sum may take one after another, and stay within a few roundings.
inline constexpr int64_t kTermsInRun = 16;

/// Gives `sum` with the terms of the step that starts at `index` added.
using AddStep = std::function<Value(Value index, Value sum)>;

/// Goes from 0 to `end`, `step` at a time. Each `run` steps are summed from `zero`, and the runs
/// are added with what rounding took from them carried along.
Value long_sum(Value end, int64_t step, int64_t run, Value zero, const AddStep& add_step);

}  // namespace logos::tile
