// Choosing each next token within a model's own graph, so that only the token leaves the device.
#pragma once

#include <span>
#include <vector>

#include "driver/models/step.h"

namespace logos {

/// Makes the graph's one result the token chosen from its first result, a row of logits.
void choose_token(Trace& trace, const op::Sample& sampling);

/// Adds to such a graph of one row the results that feed its next step: each has the name of the
/// input that it becomes.
void feed_next_step(Trace& trace);

/// op::Sample's seed for the token that follows this many.
int64_t seed_of_draw(uint64_t seed, size_t tokens);

/// What a sequence's next draw depends on, besides its logits.
class Draws {
 public:
  explicit Draws(uint64_t seed = 0) : seed_(seed) {}

  uint64_t seed() const { return seed_; }
  void reseed(uint64_t seed) { seed_ = seed; }
  void note(std::span<const int64_t> tokens);
  void clear() { tokens_.clear(); }

  /// Gives a step the inputs for the next draw.
  void bind(CompiledStep& step, const op::Sample& sampling, int64_t vocabulary) const;

  /// The same for a step that is fed one more token than has been noted.
  void bind_next(CompiledStep& step) const;

 private:
  uint64_t seed_;
  std::vector<int64_t> tokens_;
};

Error logit_is_not_finite(int64_t token);

/// The id in one row of such a step's result. Throws an Error if its logit was NaN or infinite.
int64_t chosen_token(const Tensor& result, int64_t row);

}  // namespace logos
