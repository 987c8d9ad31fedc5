#include "driver/models/inference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "driver/reports/stopwatch.h"

namespace logos {
namespace {

/// Gives out a token that has been chosen, unless it ends the text. Says whether to go on.
bool take(int64_t token, bool is_full, const StopRule& rule, Generation& generation,
          const std::function<void(int64_t token)>& emit) {
  const auto stop = [&](StopReason reason) {
    generation.stop = reason;
    return false;
  };
  if (rule.max_tokens == 0) return stop(StopReason::MaxTokens);
  if (std::ranges::count(rule.end_tokens, token) != 0) return stop(StopReason::EndToken);
  emit(token);
  if (generation.decode_steps + 1 == rule.max_tokens) return stop(StopReason::MaxTokens);
  if (is_full) return stop(StopReason::ContextFull);
  if (rule.is_interrupted()) return stop(StopReason::Interrupted);
  ++generation.decode_steps;
  return true;
}

}  // namespace

Generation generate(Sequence& sequence, std::span<const int64_t> prompt, const StopRule& rule,
                    const std::function<void(int64_t token)>& emit) {
  check_prompt(prompt);
  const bool samples = sequence.model().sampling().has_value();
  const auto token_after = [&](std::span<const int64_t> tokens) {
    const Tensor result = sequence.read(tokens);
    return samples ? chosen_token(result, 0)
                   : likeliest_token(logits_in(result.converted(DType::F32), 0));
  };
  Generation generation;
  sequence.prepare_to_read(std::ssize(prompt));
  const Stopwatch prompt_time;
  int64_t token = token_after(prompt);
  generation.prompt_seconds = prompt_time.seconds();
  if (!take(token, sequence.is_full(), rule, generation, emit)) return generation;

  sequence.prepare_to_continue();
  // A GPU works while tokens are given out, so that time counts too.
  const Stopwatch decode_time;
  do {
    const bool may_follow = generation.decode_steps + 1 < rule.max_tokens;
    token = samples ? sequence.next_after(token, may_follow) : token_after({&token, 1});
    generation.decode_seconds = decode_time.seconds();
  } while (take(token, sequence.is_full(), rule, generation, emit));
  return generation;
}

std::vector<Generation> generate(Batch& batch, const std::vector<Request>& requests,
                                 const std::function<bool(size_t index, int64_t token)>& emit,
                                 const std::function<bool()>& is_interrupted) {
  std::map<RequestId, size_t> index_of;
  for (const Request& request : requests) index_of.emplace(batch.add(request), index_of.size());
  batch.prepare(/*scores_prompts=*/false);
  std::vector<Generation> generations(requests.size(), {.stop = StopReason::Interrupted});
  double prompt_seconds = 0;
  double decode_seconds = 0;
  while (!batch.is_idle() && !is_interrupted()) {
    const Stopwatch time;
    const std::vector<Report> reports = batch.step();
    (reports.front().has_read_prompt ? prompt_seconds : decode_seconds) += time.seconds();
    for (const Report& report : reports) {
      if (report.failure) throw Error(*report.failure);
      const size_t index = index_of.at(report.request);
      Generation& generation = generations[index];
      if (!report.has_read_prompt) ++generation.decode_steps;
      generation.stop = report.stop.value_or(generation.stop);
      if (report.token && !emit(index, report.token->token)) batch.cancel(report.request);
    }
  }
  for (const auto& [request, index] : index_of) {
    batch.cancel(request);
    generations[index].prompt_seconds = prompt_seconds;
    generations[index].decode_seconds = decode_seconds;
  }
  return generations;
}

double TextScore::perplexity() const {
  const double mean = total_surprise / static_cast<double>(predictions);
  if (std::isfinite(std::exp(mean))) return std::exp(mean);
  throw Error(
      fmt::format("the perplexity is infinite: the mean loss is {:.4g} nats a token", mean));
}

TextScore score_tokens(Sequence& sequence, std::span<const int64_t> tokens, bool keep_logits) {
  const Model& model = sequence.model();
  const int64_t total = std::ssize(tokens);
  TextScore score;
  const auto report = [&](int64_t done) {
    if (sequence.on_reading && total > model.block()) sequence.on_reading(done, total);
  };
  for (int64_t done = 0; done < total;) {
    report(done);
    if (sequence.is_full()) sequence.clear();
    const int64_t count =
        std::min({model.block(), model.context() - sequence.length(), total - done});
    const Tensor logits = sequence.step(tokens.subspan(done, count)).converted(DType::F32);
    const int64_t width = logits.cols();
    if (keep_logits) {
      if (done == 0) score.logits = Tensor(DType::F32, total, width);
      std::memcpy(score.logits.mutable_bytes() + done * width * sizeof(float), logits.bytes(),
                  logits.byte_size());
    }
    for (int64_t row = 0; row < count; ++row) {
      const std::span own = logits_in(logits, row);
      if (done + row + 1 == total) {
        likeliest_token(own);  // The last row predicts nothing, but must be finite too.
        break;
      }
      const int64_t next = tokens[done + row + 1];
      check_token(next, width);
      score.total_surprise -= score_token(own, next, 0).log_probability;
      ++score.predictions;
    }
    done += count;
  }
  report(total);
  return score;
}

}  // namespace logos
