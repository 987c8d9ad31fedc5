// Turns a conversation into a prompt, by running the model's chat template.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace logos {

/// What transformers' `apply_chat_template` takes. Objects keep the order of their keys. Templates
/// expect a tool call's "arguments" as an object, where OpenAI's API has a string of JSON.
struct Conversation {
  nlohmann::ordered_json messages{};   ///< A list of objects, each with a "role".
  nlohmann::ordered_json tools{};      ///< A list of JSON schemas, or null.
  nlohmann::ordered_json variables{};  ///< An object such as {"enable_thinking": false}, or null.
  bool adds_generation_prompt = true;
};

/// Reads an object with "messages", and perhaps "tools", "chat_template_kwargs" and
/// "add_generation_prompt".
Conversation parse_conversation(std::string_view json);

/// The names of the standard library's templates.
std::vector<std::string> chat_format_names();

/// A message stays text: what it spells never becomes a token that could end or start a turn.
/// Several threads may use one at the same time. Every fault is an Error.
class ChatFormat {
 public:
  /// `model` is a folder or a GGUF file. A `name` replaces the model's template with one of the
  /// standard library's, or with a file.
  explicit ChatFormat(const std::filesystem::path& model, const std::string& name = "");

  /// The prompt, byte for byte as transformers writes it.
  std::string render(const Conversation& conversation) const;

  /// The same, in parts by who wrote them.
  std::vector<Passage> spell(const Conversation& conversation) const;

  std::vector<int64_t> encode(const Tokenizer& tokenizer, const Conversation& conversation) const;

  /// Those that end the assistant's turn, besides the model's own end tokens.
  std::vector<int64_t> end_tokens(const Tokenizer& tokenizer) const;

 private:
  struct Templates;
  std::shared_ptr<const Templates> templates_;
};

}  // namespace logos
