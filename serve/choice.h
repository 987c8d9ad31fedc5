// Turns what the batch reports of one sequence into the parts of a reply.
#pragma once

#include <deque>

#include "driver/models/batch.h"
#include "runtime/text/stop_strings.h"
#include "serve/requests.h"
#include "serve/tool_calls.h"

namespace logos::serve {

struct PlacedToken {
  ScoredToken scored;
  int64_t offset = 0;     ///< In characters, from the start of the choice's text.
  bool is_first = false;  ///< A prompt's first token has no probability.
};

/// What a choice has gained since it was last asked.
struct Delta {
  std::string text{};
  std::vector<PlacedToken> tokens{};  ///< If log probabilities are wanted.
  std::vector<ToolCall> calls{};
  std::string finish_reason{};

  bool empty() const {
    return text.empty() && tokens.empty() && calls.empty() && finish_reason.empty();
  }
};

class Choice {
 public:
  /// `prompt` has been encoded as `tokens`.
  Choice(const Tokenizer& tokenizer, const Settings& settings, const Prompt& prompt,
         const Tokens& tokens);

  /// A choice may finish before its sequence does, at a stop string. It then ignores the rest.
  void add(Report report);

  Delta take() { return std::exchange(delta_, {}); }

  bool is_finished() const { return is_finished_; }
  int64_t generated_tokens() const { return generated_tokens_; }
  int64_t cached_tokens() const { return cached_tokens_; }

 private:
  struct HeldToken {
    ScoredToken scored;
    size_t start;  ///< Of its text, in bytes.
  };

  void prepare_echo(const Tokenizer& tokenizer, const Prompt& prompt, const Tokens& tokens);
  void release(const std::string& text, bool is_last);
  void finish(bool is_cut_short);

  bool is_scored_;
  StoppingStream stream_;
  std::optional<ToolCallReader> calls_;
  std::optional<Delta> echo_;  ///< Until the whole prompt has been read.
  size_t scored_of_prompt_ = 1;
  std::deque<HeldToken> held_;  ///< Those whose text the stream still holds back.
  size_t released_bytes_ = 0;
  int64_t released_characters_ = 0;
  Delta delta_;
  int64_t generated_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  bool is_finished_ = false;
};

}  // namespace logos::serve
