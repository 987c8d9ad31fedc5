#include "driver/models/batch.h"

#include <algorithm>
#include <utility>

#include "driver/transforms/batching.h"

namespace logos {

/// One step's inputs, all from 1.
struct Batch::Rows {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> sequences;
  std::vector<int64_t> wanted;  ///< The rows that end what their sequences read.
};

Batch::Batch(Model& model, Engine& engine, uint64_t seed)
    : model_(model), engine_(engine), lengths_(model.sequences()) {
  for (size_t index = 0; index < lengths_.size(); ++index) draws_.emplace_back(seed + index);
}

CompiledStep& Batch::prepared(ModelStep step) {
  if (const auto known = prepared_.find(step); known != prepared_.end()) return known->second;
  return prepared_.try_emplace(step, model_.trace(step), engine_).first->second;
}

std::vector<std::optional<int64_t>> Batch::read(const std::vector<std::vector<int64_t>>& tokens) {
  for (size_t index = 0; index < tokens.size(); ++index) {
    model_.check_room(lengths_[index] + std::ssize(tokens[index]));
    for (const int64_t token : tokens[index]) check_token(token, model_.vocabulary());
  }
  std::vector<std::optional<int64_t>> next(tokens.size());
  const int64_t most_rows = std::max(model_.block(), model_.sequences());
  Rows rows;
  for (size_t index = 0; index < tokens.size(); ++index) {
    draws_[index].note(tokens[index]);
    for (const int64_t token : tokens[index]) {
      if (std::ssize(rows.tokens) == most_rows) run(std::exchange(rows, {}), next);
      rows.tokens.push_back(token + 1);
      rows.positions.push_back(++lengths_[index]);
      rows.sequences.push_back(static_cast<int64_t>(index) + 1);
    }
    if (!tokens[index].empty()) rows.wanted.push_back(std::ssize(rows.tokens));
  }
  if (!rows.tokens.empty()) run(rows, next);
  return next;
}

void Batch::run(const Rows& rows, std::vector<std::optional<int64_t>>& next) {
  const bool wants_all = rows.wanted.size() == rows.tokens.size();
  CompiledStep& step = prepared(wants_all ? ModelStep::BatchNext : ModelStep::BatchRows);
  step.set_column("Tokens", rows.tokens);
  step.set_column(kBatchPositions, rows.positions);
  step.set_column(kBatchSequences, rows.sequences);

  // A step in the middle of a long prompt still has to choose for some row.
  const std::vector<int64_t> wanted = rows.wanted.empty() ? std::vector<int64_t>{1} : rows.wanted;
  std::vector<const Draws*> draws;
  for (const int64_t row : wanted) draws.push_back(&draws_[rows.sequences[row - 1] - 1]);
  step.set_column(kBatchWanted, wanted);
  Draws::bind(step, draws, model_.sampling().value_or(op::Sample{}), model_.vocabulary());

  const Tensor chosen = step.run();
  for (int64_t index = 0; index < std::ssize(rows.wanted); ++index) {
    next[rows.sequences[rows.wanted[index] - 1] - 1] = chosen_token(chosen, index);
  }
}

}  // namespace logos
