// Continuous batching: requests join and leave while others run, and those that are running share
// each step of the model, and so each read of its weights.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "driver/models/model.h"
#include "driver/models/sampler.h"

namespace logos {

enum class StopReason : uint8_t { EndToken, MaxTokens, ContextFull, Interrupted, StopString };

struct Request {
  std::vector<int64_t> prompt;
  int64_t max_tokens = 0;  ///< With 0, the prompt is only read.
  std::vector<int64_t> end_tokens{};
  SamplingRule sampling{};

  /// If it is set, each token comes with its log probability and this many likeliest alternatives.
  std::optional<int64_t> alternatives{};
  bool scores_prompt = false;
};

using RequestId = int64_t;

/// What one step did for one request.
struct Report {
  RequestId request;
  int64_t cached_tokens = 0;  ///< Of the prompt: those that were not computed again.

  /// If the prompt is scored, the prompt tokens that this step scored. The first has no score.
  std::vector<ScoredToken> prompt{};
  std::optional<ScoredToken> token{};  ///< The next token, unless that is an end token.

  /// Either of these ends the request.
  std::optional<StopReason> stop{};
  std::optional<std::string> failure{};

  bool has_read_prompt = false;  ///< This was a prefill step, and not a decode step.
};

class Places;

/// The model must not sample, and its `sequences` is how many requests run at once. It and the
/// engine must outlive the batch, which one thread at a time may use.
class Batch {
 public:
  Batch(Model& model, Engine& engine);
  ~Batch();

  Model& model() const { return model_; }

  /// Compiles now all that a request can need, or all but the scoring of a prompt.
  void prepare(bool scores_prompts = true);

  /// The request waits its turn for a place. Throws an Error if its prompt is empty or too long, or
  /// if it names a token that does not exist.
  RequestId add(Request request);

  /// Frees the request's place. An id that has ended is ignored.
  void cancel(RequestId request);

  bool is_idle() const { return waiting_.empty() && running_.empty(); }

  /// Reads one block of one prompt, or else gives each running request its next token.
  std::vector<Report> step();

 private:
  struct Job {
    RequestId id;
    Request request;
    std::vector<int64_t> text;  ///< The prompt, and the tokens that have been generated.
    std::optional<int64_t> cached_tokens{};  ///< Known once the prompt has been started.
    int64_t bookmark = 0;  ///< A length at which the state is worth saving for other requests.
    size_t place = 0;
  };

  CompiledStep& prepared(ModelStep step);
  void start(Job& job);
  Report read_block();
  std::vector<Report> decode();
  void add_token(Job& job, std::span<const float> logits, Report& report) const;

  Model& model_;
  Engine& engine_;
  std::unique_ptr<Places> places_;
  std::map<ModelStep, CompiledStep> prepared_;
  std::deque<Job> waiting_;  ///< The first may be part of the way through its prompt.
  std::vector<Job> running_;
  RequestId last_id_ = 0;
  int64_t read_since_decoding_ = 0;
};

}  // namespace logos
