// What a language model is used for: continuing a text, and scoring one.
#pragma once

#include <functional>
#include <span>

#include "driver/models/batch.h"

namespace logos {

struct Generation {
  StopReason stop = StopReason::MaxTokens;
  double prompt_seconds = 0;  ///< Neither time includes compiling.
  double decode_seconds = 0;
  int64_t decode_steps = 0;
};

struct StopRule {
  int64_t max_tokens;
  std::vector<int64_t> end_tokens;
  std::function<bool()> is_interrupted = [] { return false; };
};

/// Continues `prompt`, as the model samples or else greedily. `emit` gets each token but an end
/// token.
Generation generate(Sequence& sequence, std::span<const int64_t> prompt, const StopRule& rule,
                    const std::function<void(int64_t token)>& emit);

/// Runs the requests on a batch that has no others. `emit` gets a request's index and each token,
/// and says whether that request goes on. All the results have the times of the whole batch.
std::vector<Generation> generate(Batch& batch, const std::vector<Request>& requests,
                                 const std::function<bool(size_t index, int64_t token)>& emit,
                                 const std::function<bool()>& is_interrupted);

struct TextScore {
  double total_surprise = 0;  ///< In nats.
  int64_t predictions = 0;
  Tensor logits{};  ///< F32, a row for each token, if they were asked for.

  /// Throws an Error unless it is finite.
  double perplexity() const;
};

/// Reads the tokens a block at a time, and scores each but the first. Whenever the context is full,
/// it starts again from an empty one. Logits that give no probabilities are an Error.
TextScore score_tokens(Sequence& sequence, std::span<const int64_t> tokens, bool keep_logits);

}  // namespace logos
