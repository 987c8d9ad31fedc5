#include "driver/models/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <ranges>
#include <set>

#include "driver/transforms/sampling.h"

namespace logos {
namespace {

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

/// A weight below e to this power is less than a rounding error of any sum of weights, and no noise
/// lets it win. Most of a real vocabulary is, so it needs no exponential.
constexpr float kLeastExponent = -36;

struct Candidate {
  int64_t token;
  float logit;
  float weight;
};

bool changes_logits(const SamplingRule& rule) {
  return rule.sample.penalty != 1 || rule.presence_penalty != 0 || rule.frequency_penalty != 0 ||
         !rule.logit_bias.empty();
}

void apply_penalties(std::vector<float>& logits, const SamplingRule& rule,
                     std::span<const int64_t> text, std::span<const int64_t> generated) {
  const auto penalty = static_cast<float>(rule.sample.penalty);
  for (const int64_t token : std::set(text.begin(), text.end())) {
    logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
  }
  for (const int64_t token : std::set(generated.begin(), generated.end())) {
    logits[token] -= static_cast<float>(rule.presence_penalty);
  }
  for (const int64_t token : generated) logits[token] -= static_cast<float>(rule.frequency_penalty);
  for (const auto& [token, bias] : rule.logit_bias) logits[token] += static_cast<float>(bias);
}

/// The least logit that `top_k` keeps.
float least_of_top(std::span<const float> logits, int64_t count) {
  if (count == 0 || count >= std::ssize(logits)) return kRuledOut;
  std::vector<float> top(count);
  std::ranges::partial_sort_copy(logits, top, std::greater{});
  return top.back();
}

/// Keeps the fewest candidates that have this share of the weight, and any that tie with the last.
void keep_nucleus(std::vector<Candidate>& candidates, double share) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  // Even all the candidates lighter than this weigh less than what is dropped, so they need no
  // sort.
  const double light = (1 - share) * total / static_cast<double>(candidates.size());
  std::erase_if(candidates, [&](const Candidate& each) { return each.weight < light; });
  std::ranges::sort(candidates, std::greater{}, &Candidate::logit);
  double missing = share * total;
  float least = kRuledOut;
  for (const Candidate& candidate : candidates) {
    least = candidate.logit;
    missing -= candidate.weight;
    if (missing <= 0) break;
  }
  std::erase_if(candidates, [&](const Candidate& each) { return each.logit < least; });
}

int64_t draw(std::span<const float> logits, const op::Sample& sample, int64_t seed) {
  int64_t winner = likeliest_token(logits);
  if (sample.temperature == 0) return winner;
  const float peak = logits[winner];
  const float least = least_of_top(logits, sample.top_k);
  std::vector<Candidate> candidates;
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    const double exponent = (logits[token] - peak) / sample.temperature;
    if (logits[token] < least || exponent < kLeastExponent) continue;
    candidates.push_back({token, logits[token], std::exp(static_cast<float>(exponent))});
  }
  if (sample.top_p < 1) keep_nucleus(candidates, sample.top_p);

  double best = 0;
  for (const auto& [token, logit, weight] : candidates) {
    const double uniform = op::Sample::noise(seed, token + 1);
    // -ln(u) is at least 1 - u, so most candidates lose without a logarithm.
    if (weight < sample.min_p || weight <= best * (1 - uniform)) continue;
    if (const double score = weight / -std::log(uniform); score > best) {
      best = score;
      winner = token;
    }
  }
  return winner;
}

}  // namespace

std::span<const float> logits_in(const Tensor& tensor, int64_t row) {
  return {reinterpret_cast<const float*>(tensor.row_bytes(row)),
          static_cast<size_t>(tensor.cols())};
}

int64_t likeliest_token(std::span<const float> logits) {
  int64_t best = 0;
  float peak = kRuledOut;
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= peak) continue;
    if (std::isnan(logits[token])) throw logit_is_not_finite(token);
    best = token;
    peak = logits[token];
  }
  if (std::isinf(peak)) throw logit_is_not_finite(best);
  return best;
}

int64_t draw_token(std::span<const float> logits, const SamplingRule& rule,
                   std::span<const int64_t> text, size_t prompt_length) {
  const int64_t seed = seed_of_draw(rule.seed, text.size());
  if (!changes_logits(rule)) return draw(logits, rule.sample, seed);
  std::vector<float> changed(logits.begin(), logits.end());
  apply_penalties(changed, rule, text, text.subspan(prompt_length));
  return draw(changed, rule.sample, seed);
}

ScoredToken score_token(std::span<const float> logits, int64_t token, int64_t alternatives) {
  const float peak = logits[likeliest_token(logits)];
  double total = 0;
  for (const float logit : logits) {
    if (logit - peak >= kLeastExponent) total += std::exp(logit - peak);
  }
  const double offset = std::log(total) + peak;

  ScoredToken scored{token, logits[token] - offset};
  std::vector<int> likeliest(std::min(alternatives, std::ssize(logits)));
  std::ranges::partial_sort_copy(
      std::views::iota(0, static_cast<int>(logits.size())), likeliest,
      [&](int a, int b) { return logits[a] > logits[b] || (logits[a] == logits[b] && a < b); });
  for (const int other : likeliest) scored.likeliest.push_back({other, logits[other] - offset});
  return scored;
}

}  // namespace logos
