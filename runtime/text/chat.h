// The chat format: how an instruction-tuned model expects a conversation to be spelled.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace logos {

struct Message {
  std::string role;  ///< "user", "assistant" or, for the first message, "system".
  std::string content;
};

std::vector<std::string> chat_format_names();

struct ChatSpelling;

/// A message stays text: what it spells never becomes a control token.
class ChatFormat {
 public:
  /// `model` is a folder or a GGUF file. Without a `name`, the format is recognised from the
  /// model's chat template, and it is an Error if there is none or it is unknown.
  explicit ChatFormat(const std::filesystem::path& model, const std::string& name = "");

  /// The conversation and the start of the assistant's turn. The template's default system message
  /// is added if there is none.
  std::vector<int64_t> encode(const Tokenizer& tokenizer,
                              const std::vector<Message>& messages) const;

  /// Those that end the assistant's turn, besides the model's own end tokens.
  std::vector<int64_t> end_tokens(const Tokenizer& tokenizer) const;

  /// What follows the assistant's last word: its end marker, the user's turn and the start of the
  /// assistant's. So a conversation only ever appends to the model's state.
  std::vector<int64_t> encode_next_turn(const Tokenizer& tokenizer, const std::string& user) const;

  /// What `encode` encodes.
  std::vector<Passage> spell(const std::vector<Message>& messages) const;

 private:
  const ChatSpelling* spelling_;
  std::optional<std::string> default_system_;
};

}  // namespace logos
