// A model's chat templates, and the special tokens that they may use, as its files give them.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace logos {

struct TemplateSource {
  std::string text;
  std::filesystem::path file;
};

struct ChatFiles {
  /// By name. Most models have only "default", and some have "tool_use" too.
  std::map<std::string, TemplateSource> templates;

  /// Such as "bos_token", with their spellings.
  std::map<std::string, std::string> special_tokens;
};

/// `model` is a folder or a GGUF file.
ChatFiles read_chat_files(const std::filesystem::path& model);

TemplateSource read_template_file(const std::filesystem::path& file);

}  // namespace logos
