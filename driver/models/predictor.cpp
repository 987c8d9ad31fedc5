#include "driver/models/predictor.h"

#include <algorithm>
#include <tuple>

#include "driver/models/inference.h"

namespace logos {
namespace {

bool are_same(const std::optional<op::Sample>& a, const std::optional<op::Sample>& b) {
  if (!a || !b) return !a && !b;
  return std::tie(a->temperature, a->top_k, a->top_p, a->min_p, a->penalty) ==
         std::tie(b->temperature, b->top_k, b->top_p, b->min_p, b->penalty);
}

}  // namespace

Predictor::Predictor(Compiler compiler, std::filesystem::path folder, ModelOptions options)
    : compiler_(std::move(compiler)),
      folder_(std::move(folder)),
      options_(std::move(options)),
      engine_(compiler_.make_engine()) {
  sample_with(op::Sample{.temperature = 0});
  sequence_->prepare_to_continue();
  reads_prompt_length_ = model_->reads_prompt_length();
  options_.context = model_->context();
  // Each later trace would say the same again.
  options_.environment.warn = nullptr;
  options_.environment.on_end = nullptr;
}

void Predictor::sample_with(const std::optional<op::Sample>& sampling) {
  if (model_ && are_same(model_->sampling(), sampling)) return;
  options_.sampling = sampling;
  make_model();
}

void Predictor::start_again(int64_t prompt_length) {
  sequence_->clear();
  if (!reads_prompt_length_ || options_.prompt_length == prompt_length) return;
  options_.prompt_length = prompt_length;
  make_model();
}

void Predictor::make_model() {
  auto model = std::make_unique<Model>(folder_, options_);
  if (sequence_) sequence_->clear();
  sequence_ = std::make_unique<Sequence>(*model, *engine_);
  model_ = std::move(model);
}

// A batch reads its prompts in the sequence's own state, so only one of the two can hold a text.
Batch& Predictor::start_batch(int64_t sequences, int64_t prompt_length) {
  sequence_->clear();
  if (!batch_model_ || reads_prompt_length_) {
    end_batch();
    ModelOptions options = options_;
    options.sampling.reset();
    options.sequences = sequences;
    options.prompt_length = prompt_length;
    batch_model_ = std::make_unique<Model>(folder_, options);
  }
  if (!batch_) batch_ = std::make_unique<Batch>(*batch_model_, *engine_);
  return *batch_;
}

void Predictor::end_batch() {
  if (!batch_) return;
  batch_.reset();
  engine_->reset_state();
}

std::optional<int64_t> Predictor::advance(std::span<const int64_t> text, const op::Sample& sampling,
                                          uint64_t seed) {
  check_prompt(text);
  model_->check_room(std::ssize(text));
  end_batch();
  sample_with(sampling);
  const std::span read = std::span(text_).first(sequence_->length());
  const bool goes_on = !read.empty() && read.size() < text.size() &&
                       std::ranges::equal(read, text.first(read.size()));
  if (!goes_on) start_again(std::ssize(text));
  text_.assign(text.begin(), text.end());

  const std::span unread = text.subspan(sequence_->length());
  const int64_t count = std::min<int64_t>(std::ssize(unread), model_->block());
  sequence_->reseed(seed);
  if (unread.size() == 1) return sequence_->next_after(unread.front(), /*may_follow=*/true);
  const Tensor chosen = sequence_->read(unread.first(count));
  if (count < std::ssize(unread)) return std::nullopt;
  return chosen_token(chosen, 0);
}

Tensor Predictor::logits(std::span<const int64_t> text) {
  if (text.empty()) throw Error("the text is empty, so it has no logits");
  model_->check_room(std::ssize(text));
  end_batch();
  sample_with(std::nullopt);
  start_again(std::ssize(text));
  text_.assign(text.begin(), text.end());
  return score_tokens(*sequence_, text, /*keep_logits=*/true).logits;
}

}  // namespace logos
