#include "driver/models/batch.h"

#include <algorithm>
#include <utility>

#include "driver/models/places.h"
#include "driver/transforms/batching.h"

namespace logos {
namespace {

/// A shorter shared start is quicker to read again than to save.
constexpr int64_t kShortestBookmark = 16;

bool has_ended(const Report& report) { return report.stop || report.failure; }

}  // namespace

Batch::Batch(Model& model, Engine& engine) : model_(model), engine_(engine) {
  model_.trace(ModelStep::Batch);  // A program that cannot be batched is refused here.
  places_ = std::make_unique<Places>(model, engine);
}

Batch::~Batch() = default;

CompiledStep& Batch::prepared(ModelStep step) {
  if (const auto known = prepared_.find(step); known != prepared_.end()) return known->second;
  return prepared_.try_emplace(step, model_.trace(step), engine_).first->second;
}

void Batch::prepare(bool scores_prompts) {
  prepared(ModelStep::LastRow);
  prepared(ModelStep::Batch);
  if (scores_prompts) prepared(ModelStep::AllRows);
}

RequestId Batch::add(Request request) {
  check_prompt(request.prompt);
  model_.check_room(std::ssize(request.prompt));
  const int64_t vocabulary = model_.vocabulary();
  for (const int64_t token : request.prompt) check_token(token, vocabulary);
  for (const auto& [token, bias] : request.sampling.logit_bias) check_token(token, vocabulary);
  std::vector<int64_t> text = request.prompt;
  waiting_.push_back({++last_id_, std::move(request), std::move(text)});
  return last_id_;
}

void Batch::cancel(RequestId request) {
  std::erase_if(waiting_, [&](const Job& job) { return job.id == request; });
  const auto job = std::ranges::find(running_, request, &Job::id);
  if (job == running_.end()) return;
  places_->release(job->place);
  running_.erase(job);
}

std::vector<Report> Batch::step() {
  // Prompts come first, which fills the batch, but those running wait for at most two blocks.
  const bool is_decoding_due = !running_.empty() && read_since_decoding_ >= model_.block();
  if (!waiting_.empty() && places_->has_room() && !is_decoding_due) return {read_block()};
  read_since_decoding_ = 0;
  return running_.empty() ? std::vector<Report>{} : decode();
}

/// The last token is always read, for its logits, and a prompt that is scored is read in full.
void Batch::start(Job& job) {
  const std::span reusable =
      std::span(job.text).first(job.request.scores_prompt ? 0 : job.text.size() - 1);
  const int64_t shared = places_->shared_length(reusable);
  const int64_t cached = places_->recall(reusable);
  job.cached_tokens = cached;
  if (shared - cached >= kShortestBookmark) job.bookmark = shared;
}

Report Batch::read_block() {
  Job& job = waiting_.front();
  if (!job.cached_tokens) start(job);
  const Request& request = job.request;
  const int64_t length = std::ssize(request.prompt);
  const int64_t first = places_->workspace_length();
  const int64_t end =
      std::min(first + model_.block(), job.bookmark > first ? job.bookmark : length);
  const std::span tokens = std::span(request.prompt).subspan(first, end - first);

  CompiledStep& step = prepared(request.scores_prompt ? ModelStep::AllRows : ModelStep::LastRow);
  bind_tokens(step, tokens);
  step.set_scalar("position", first + 1);
  const Tensor logits = step.run().converted(DType::F32);
  places_->note_in_workspace(tokens);
  read_since_decoding_ += end - first;
  if (end == job.bookmark) places_->release(places_->save_workspace());

  Report report{
      .request = job.id, .cached_tokens = job.cached_tokens.value_or(0), .has_read_prompt = true};
  try {
    for (int64_t at = first; request.scores_prompt && at < std::min(end, length - 1); ++at) {
      report.prompt.push_back(score_token(logits_in(logits, at - first), request.prompt[at + 1],
                                          request.alternatives.value_or(0)));
    }
    if (end < length) return report;
    add_token(job, logits_in(logits, logits.rows() - 1), report);
  } catch (const Error& error) {
    report.failure = error.what();
  }
  if (!report.failure) {
    job.place = places_->save_workspace();
    if (report.stop) places_->release(job.place);
  }
  if (!has_ended(report)) running_.push_back(std::move(job));
  waiting_.pop_front();
  return report;
}

std::vector<Report> Batch::decode() {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> places;
  for (const Job& job : running_) {
    tokens.push_back(job.text.back());
    positions.push_back(std::ssize(job.text));
    places.push_back(static_cast<int64_t>(job.place) + 1);
  }
  CompiledStep& step = prepared(ModelStep::Batch);
  bind_tokens(step, tokens);
  step.set_column(kBatchPositions, positions);
  step.set_column(kBatchSequences, places);
  const Tensor logits = step.run().converted(DType::F32);

  std::vector<Report> reports;
  for (Job& job : running_) {
    places_->note_at(job.place, job.text.back());
    const std::span row = logits_in(logits, std::ssize(reports));
    Report& report = reports.emplace_back(job.id, job.cached_tokens.value_or(0));
    try {
      add_token(job, row, report);
    } catch (const Error& error) {
      report.failure = error.what();
    }
  }
  for (const Report& report : reports) {
    if (has_ended(report)) cancel(report.request);
  }
  return reports;
}

void Batch::add_token(Job& job, std::span<const float> logits, Report& report) const {
  const Request& request = job.request;
  const int64_t token = draw_token(logits, request.sampling, job.text, request.prompt.size());
  if (request.max_tokens == 0) {
    report.stop = StopReason::MaxTokens;
    return;
  }
  if (std::ranges::count(request.end_tokens, token) != 0) {
    report.stop = StopReason::EndToken;
    return;
  }
  report.token =
      request.alternatives ? score_token(logits, token, *request.alternatives) : ScoredToken{token};
  job.text.push_back(token);
  if (std::ssize(job.text) - std::ssize(request.prompt) == request.max_tokens) {
    report.stop = StopReason::MaxTokens;
  } else if (std::ssize(job.text) > model_.context()) {
    report.stop = StopReason::ContextFull;
  }
}

}  // namespace logos
