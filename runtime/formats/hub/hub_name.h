// A model on the Hugging Face hub, as people write it: "gpt2", "owner/name@revision",
// "owner/name:Q4_K_M", "owner/name/file.gguf", or the address of its page or of its file.
#pragma once

#include <optional>
#include <string>

namespace logos {

/// No part is empty between slashes, or starts with a dot or a hyphen. So each is safe in a path,
/// and as a program's argument.
struct HubName {
  std::string typed;  ///< For errors.
  std::string repository;
  std::string revision = "main";
  std::string tag{};   ///< A GGUF file's quantization, if one is named.
  std::string file{};  ///< A GGUF file's path in the repository, if one is named.
};

/// Returns no value for what is more likely a path, such as "./model" or "models/tiny.gguf".
std::optional<HubName> parse_hub_name(const std::string& text);

std::string in_lower_case(std::string text);

}  // namespace logos
