// A model's chat template. It is a Jinja program, which we do not run: we only look at its text.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace logos {

class ChatTemplate {
 public:
  /// `model` is a folder or a GGUF file.
  static std::optional<ChatTemplate> of(const std::filesystem::path& model);

  const std::filesystem::path& path() const { return path_; }

  /// Write `marker` with single quotes and with real newlines, however the template has them.
  /// `bos_token` and `eos_token` are followed by their values, as in `bos_token=<s>`.
  bool mentions(std::string_view marker) const;

  /// The strings within the template's tags, from the first place where its source has `start`.
  std::vector<std::string> strings_from(std::string_view start) const;

  /// What the template writes for `add_generation_prompt`, if the caller leaves thinking as it is.
  std::string reply_start() const;

 private:
  ChatTemplate(std::filesystem::path path, std::string source, std::string_view bos_token,
               std::string_view eos_token);

  std::filesystem::path path_;
  std::string source_;
  std::string searchable_;
};

}  // namespace logos
