// The chat format: how an instruction-tuned model expects a conversation to be spelled.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace logos {

struct Message {
  std::string role;  ///< "system", "user" or "assistant".
  std::string content;
};

/// The conversation, followed by the start of the assistant's turn; encode it as `Framing::Bare`.
/// The model's default system message is added if there is none. It is an Error if the model, a
/// folder or a GGUF file, has no chat template, or one that is not ChatML.
std::string chat_prompt(const std::filesystem::path& model, const std::vector<Message>& messages);

}  // namespace logos
