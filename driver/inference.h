// What a language model is used for: continuing a text, and scoring one.
#pragma once

#include <functional>
#include <span>

#include "driver/model.h"

namespace logos {

enum class StopReason : uint8_t { EndToken, MaxTokens, ContextFull };

struct Generation {
  StopReason stop = StopReason::MaxTokens;
  double prompt_seconds = 0;  ///< Neither time includes compiling.
  double decode_seconds = 0;
  int64_t decode_steps = 0;
};

/// Continues `prompt` with the likeliest token each time. `emit` gets each but an end token.
Generation generate_greedily(Sequence& sequence, std::span<const int64_t> prompt,
                             int64_t max_tokens, std::span<const int64_t> end_tokens,
                             const std::function<void(int64_t token)>& emit);

struct TextScore {
  double total_surprise = 0;  ///< In nats.
  int64_t predictions = 0;
  Tensor logits{};  ///< F32, a row for each token, if they were asked for.

  double perplexity() const;
};

/// Reads the tokens a block at a time, and scores each but the first. Whenever the context is full,
/// it starts again from an empty one.
TextScore score_tokens(Sequence& sequence, std::span<const int64_t> tokens, bool keep_logits);

}  // namespace logos
