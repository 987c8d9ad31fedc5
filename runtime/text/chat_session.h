// A conversation that goes on, a turn at a time.
#pragma once

#include <span>

#include "runtime/text/chat.h"

namespace logos {

/// A template may rewrite earlier turns, so each turn renders the whole conversation again. Where
/// the result only appends to what the model has seen, the earlier tokens stay as the model wrote
/// them, and it need not read them again.
class ChatSession {
 public:
  ChatSession(ChatFormat format, Tokenizer tokenizer, const std::optional<std::string>& system);

  /// The conversation after the model's `reply` to this one, without its end token, and the user's
  /// next message. At the start there is no reply.
  ChatSession after(std::span<const int64_t> reply, const std::string& user) const;

  const std::vector<int64_t>& prompt() const { return prompt_; }

 private:
  void add(const char* role, const std::string& text);
  std::vector<Passage> add_turn(const std::optional<std::string>& reply, const std::string& user);

  ChatFormat format_;
  Tokenizer tokenizer_;
  Conversation conversation_;
  std::string text_;  ///< What `prompt_` spells.
  std::vector<int64_t> prompt_;
};

}  // namespace logos
