// Turns a model's step for one token into a step for tokens of several sequences, whatever the
// model's program. Each row of the new step is one run of the old, on its sequence's own state.
#pragma once

#include <string_view>

#include "frontend/frontend.h"

namespace logos {

/// The new step's size, and its Int inputs of one column: each row's position and sequence, from 1.
inline constexpr std::string_view kBatchRows = "batch rows";
inline constexpr std::string_view kBatchPositions = "batch positions";
inline constexpr std::string_view kBatchSequences = "batch sequences";

struct BatchShape {
  int64_t sequences;
  int64_t most_rows;
};

/// `tokens` is the input that differs from row to row, and `position` the scalar that does. The
/// rows of one sequence must be in order. Throws an Error that marks a sentence which cannot be
/// batched.
Trace batched(const Trace& one_row, NodeId tokens, ScalarId position, const BatchShape& shape);

/// Adds an input of zeros that the program does not declare.
NodeId add_input(Trace& trace, std::string_view name, const TensorType& type, const Span& span);

}  // namespace logos
