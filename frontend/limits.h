// The limits that docs/limits.md states. Two more are in Environment, for callers to lower.
#pragma once

#include <cstdint>

#include "ir/diagnostic.h"

namespace logos::frontend {

namespace limit {

inline constexpr int kErrors = 20;

inline constexpr int64_t kTextBytes = int64_t{1} << 26U;  ///< Of a file too.
inline constexpr int kNesting = 100;
inline constexpr int kTermsInPhrase = 500;
inline constexpr int kPhraseDepth = 400;
inline constexpr int64_t kMatchingSteps = 30'000'000;
inline constexpr int64_t kMatchingStepsPerTerm = 1'000;

inline constexpr int kCallDepth = 2'000;
inline constexpr int64_t kEndlessSentences = 1'000'000;
inline constexpr int64_t kListItems = int64_t{1} << 26U;
inline constexpr int64_t kTextBytesPerItem = 32;  ///< What a text counts for in a list.

inline constexpr int kOps = 1'000'000;
inline constexpr int kFormulaSteps = 1'000;
inline constexpr int kFormulaTensors = 24;

/// Of a count or a position, so that no sum of them, nor a product with an item's size, wraps.
inline constexpr int64_t kCount = int64_t{1} << 36U;

}  // namespace limit

/// Fails at `span` if the calling thread is near the end of its stack, however small that is.
void check_stack(const Span& span);

}  // namespace logos::frontend
