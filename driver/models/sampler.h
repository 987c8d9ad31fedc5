// Choosing and scoring tokens on the host, where each request can have settings of its own without
// a graph being compiled for them. The choice is the one that op::Sample defines.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "ir/ops/sample.h"

namespace logos {

struct SamplingRule {
  op::Sample sample{.temperature = 0};
  uint64_t seed = 0;

  /// Subtracted from the logit of a token that has been generated: once, and once for each time.
  double presence_penalty = 0;
  double frequency_penalty = 0;

  std::map<int64_t, double> logit_bias{};  ///< Added to the logits of these tokens.
};

struct TokenChance {
  int64_t token;
  double log_probability;
};

/// The probabilities are the model's own, before any sampling rule.
struct ScoredToken {
  int64_t token;
  double log_probability = 0;
  std::vector<TokenChance> likeliest{};
};

/// The logits for one token, in a row of an F32 tensor.
std::span<const float> logits_in(const Tensor& tensor, int64_t row);

// These throw an Error if a logit is NaN, or the greatest is infinite. Any other minus infinity
// only rules its token out.

int64_t likeliest_token(std::span<const float> logits);

/// The token after `text`, whose first `prompt_length` tokens were given and the rest generated.
int64_t draw_token(std::span<const float> logits, const SamplingRule& rule,
                   std::span<const int64_t> text, size_t prompt_length);

/// With the `alternatives` likeliest tokens, the likeliest first.
ScoredToken score_token(std::span<const float> logits, int64_t token, int64_t alternatives);

}  // namespace logos
