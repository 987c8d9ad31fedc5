// The limits that docs/limits.md states. Two more are in Environment, for callers to lower.
#pragma once

#include <cstdint>

#include "ir/diagnostic.h"

namespace logos::frontend {

namespace limit {

inline constexpr int kErrors = 20;

/// The most bytes in a text, or in a source file.
inline constexpr int64_t kTextBytes = int64_t{1} << 26U;
inline constexpr int kNesting = 100;
inline constexpr int kTermsInPhrase = 500;
inline constexpr int kPhraseDepth = 400;
inline constexpr int64_t kMatchingSteps = 30'000'000;
inline constexpr int64_t kMatchingStepsPerTerm = 1'000;

inline constexpr int kCallDepth = 2'000;
inline constexpr int64_t kEndlessSentences = 1'000'000;
inline constexpr int64_t kListItems = int64_t{1} << 26U;
/// A text in a list counts as one more item for each 32 bytes.
inline constexpr int64_t kTextBytesPerItem = 32;

inline constexpr int kOps = 1'000'000;
inline constexpr int kFormulaSteps = 1'000;
inline constexpr int kFormulaTensors = 24;
/// The most terms that nested sums and maxima may take for one item. No processor could finish
/// more.
inline constexpr int64_t kFoldTerms = int64_t{1} << 48U;

/// The largest count or position. It is small enough that neither a sum of them nor a size in bytes
/// can overflow.
inline constexpr int64_t kCount = int64_t{1} << 36U;

}  // namespace limit

/// Fails at `span` if the calling thread is near the end of its stack, however small that is.
void check_stack(const Span& span);

}  // namespace logos::frontend
