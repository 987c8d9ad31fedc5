#include "serve/choice.h"

#include <algorithm>

namespace logos::serve {
namespace {

int64_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, starts_code_point);
}

}  // namespace

Choice::Choice(const Tokenizer& tokenizer, const Settings& settings, const Prompt& prompt,
               const Tokens& tokens)
    : is_scored_(settings.alternatives.has_value()), stream_(tokenizer, settings.stops) {
  if (settings.most_tool_calls != 0)
    calls_.emplace(settings.most_tool_calls, settings.string_parameters);
  if (settings.echoes) prepare_echo(tokenizer, prompt, tokens);
}

void Choice::prepare_echo(const Tokenizer& tokenizer, const Prompt& prompt, const Tokens& tokens) {
  Delta& echo = echo_.emplace();
  TextStream stream(tokenizer);
  int64_t offset = 0;
  for (const int64_t token : tokens) {
    if (is_scored_) echo.tokens.push_back({{token}, offset, echo.tokens.empty()});
    const std::string text = stream.push(token);
    offset += count_characters(text);
    echo.text += text;
  }
  echo.text += stream.finish();
  if (const auto* given = std::get_if<std::string>(&prompt)) {
    // The tokens may spell more than the text did, such as a start token before it.
    const size_t start = echo.text.rfind(*given);
    const int64_t added =
        start == std::string::npos ? 0 : count_characters(echo.text.substr(0, start));
    const int64_t length = count_characters(*given);
    for (PlacedToken& token : echo.tokens) {
      token.offset = std::clamp<int64_t>(token.offset - added, 0, length);
    }
    echo.text = *given;
  }
  released_characters_ = count_characters(echo.text);
}

void Choice::add(Report report) {
  if (is_finished_) return;
  cached_tokens_ = std::max(cached_tokens_, report.cached_tokens);
  if (echo_) {
    for (ScoredToken& scored : report.prompt) {
      echo_->tokens.at(scored_of_prompt_++).scored = std::move(scored);
    }
    if (report.token || report.stop) delta_ = *std::exchange(echo_, std::nullopt);
  }
  if (report.token) {
    ++generated_tokens_;
    if (is_scored_) held_.push_back({*report.token, stream_.decoded_bytes()});
    release(stream_.push(report.token->token), false);
  }
  if (report.stop) release(stream_.finish(), !stream_.has_stopped());
  if (stream_.has_stopped() || (calls_ && calls_->is_full())) return finish(false);
  if (report.stop) finish(report.stop != StopReason::EndToken);
}

/// A token goes out with the first byte of its text, so those of a stop string never do.
void Choice::release(const std::string& text, bool is_last) {
  while (!held_.empty() && (is_last || held_.front().start < released_bytes_ + text.size())) {
    const std::string before = text.substr(0, held_.front().start - released_bytes_);
    delta_.tokens.push_back(
        {std::move(held_.front().scored), released_characters_ + count_characters(before)});
    held_.pop_front();
  }
  released_bytes_ += text.size();
  released_characters_ += count_characters(text);
  delta_.text += calls_ ? calls_->push(text, delta_.calls) : text;
}

void Choice::finish(bool is_cut_short) {
  is_finished_ = true;
  if (calls_) delta_.text += calls_->finish();
  const bool has_calls = calls_ && calls_->count() != 0;
  delta_.finish_reason = is_cut_short ? "length" : has_calls ? "tool_calls" : "stop";
}

}  // namespace logos::serve
