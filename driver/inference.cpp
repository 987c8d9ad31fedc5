#include "driver/inference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "driver/stopwatch.h"

namespace logos {
namespace {

template <class Real>
int64_t first_maximum(const Tensor& row) {
  const auto* values = reinterpret_cast<const Real*>(row.bytes());
  int64_t best = 0;
  Real highest = values[0];
  for (int64_t index = 0; index < row.cols(); ++index) {
    if (values[index] <= highest) continue;
    if (std::isnan(values[index])) throw Error(fmt::format("the logit of token {} is NaN", index));
    best = index;
    highest = values[index];
  }
  return best;
}

int64_t likeliest_token(const Tensor& logits) {
  return logits.dtype() == DType::F64 ? first_maximum<double>(logits)
                                      : first_maximum<float>(logits.converted(DType::F32));
}

/// Minus the logarithm of the probability that the logits give to `token`.
double surprise(std::span<const float> logits, int64_t token) {
  const float highest = *std::ranges::max_element(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  return std::log(total) + highest - logits[token];
}

}  // namespace

Generation generate_greedily(Sequence& sequence, std::span<const int64_t> prompt,
                             int64_t max_tokens, std::span<const int64_t> end_tokens,
                             const std::function<void(int64_t token)>& emit) {
  if (prompt.empty()) throw Error("the prompt is empty, so there is nothing to continue");
  Generation generation;
  sequence.prepare_to_read(std::ssize(prompt));
  const Stopwatch prompt_time;
  int64_t token = likeliest_token(sequence.read(prompt));
  generation.prompt_seconds = prompt_time.seconds();

  for (int64_t emitted = 1; emitted <= max_tokens; ++emitted) {
    if (std::ranges::find(end_tokens, token) != end_tokens.end()) {
      generation.stop = StopReason::EndToken;
      break;
    }
    emit(token);
    if (emitted == max_tokens) break;
    if (sequence.is_full()) {
      generation.stop = StopReason::ContextFull;
      break;
    }
    if (emitted == 1) sequence.prepare_to_read(1);
    const Stopwatch step_time;
    token = likeliest_token(sequence.step({&token, 1}));
    generation.decode_seconds += step_time.seconds();
    ++generation.decode_steps;
  }
  return generation;
}

double TextScore::perplexity() const {
  return std::exp(total_surprise / static_cast<double>(predictions));
}

TextScore score_tokens(Sequence& sequence, std::span<const int64_t> tokens, bool keep_logits) {
  const Model& model = sequence.model();
  const int64_t total = std::ssize(tokens);
  TextScore score;
  for (int64_t done = 0; done < total;) {
    if (sequence.is_full()) sequence.clear();
    const int64_t count =
        std::min({model.block(), model.context() - sequence.length(), total - done});
    const Tensor logits = sequence.step(tokens.subspan(done, count)).converted(DType::F32);
    const int64_t width = logits.cols();
    const std::span values(reinterpret_cast<const float*>(logits.bytes()), logits.size());
    if (keep_logits) {
      if (done == 0) score.logits = Tensor(DType::F32, total, width);
      std::memcpy(score.logits.mutable_bytes() + done * width * sizeof(float), values.data(),
                  values.size_bytes());
    }
    for (int64_t row = 0; row < count && done + row + 1 < total; ++row) {
      const int64_t next = tokens[done + row + 1];
      check_token(next, width);
      score.total_surprise += surprise(values.subspan(row * width, width), next);
      ++score.predictions;
    }
    done += count;
  }
  return score;
}

}  // namespace logos
