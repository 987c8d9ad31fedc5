#include "runtime/text/chat_template.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "runtime/formats/gguf.h"
#include "runtime/system/files.h"
#include "runtime/system/json.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::optional<std::string> default_template(const Json& given) {
  if (given.is_string()) return given.get<std::string>();
  for (const Json& named : given) {
    const Json& text = member(named, "template");
    if (member(named, "name") == "default" && text.is_string()) return text.get<std::string>();
  }
  return std::nullopt;
}

/// Older files give an object in place of the text.
std::string token_in(const Json& config, std::string_view key) {
  const Json& given = member(config, key);
  const Json& text = given.is_object() ? member(given, "content") : given;
  return text.is_string() ? text.get<std::string>() : "";
}

std::string_view token_in(const GgufFile& file, std::string_view key) {
  const int64_t id = file.value_as<int64_t>(fmt::format("tokenizer.ggml.{}_id", key)).value_or(-1);
  const std::vector<std::string_view> tokens = file.texts("tokenizer.ggml.tokens");
  return id >= 0 && id < std::ssize(tokens) ? tokens[id] : "";
}

/// Reads the string whose opening quote is at `at`, and leaves `at` on the closing one.
std::string read_string(std::string_view code, size_t& at) {
  std::string text;
  for (const char quote = code[at++]; at < code.size() && code[at] != quote; ++at) {
    if (code[at] == '\\' && at + 1 < code.size()) {
      const char escaped = code[++at];
      text += escaped == 'n' ? '\n' : escaped == 't' ? '\t' : escaped;
    } else {
      text += code[at];
    }
  }
  return text;
}

/// `code` starts within a tag.
std::vector<std::string> strings_in(std::string_view code) {
  std::vector<std::string> strings;
  bool in_tag = true;
  for (size_t at = 0; at < code.size(); ++at) {
    const std::string_view pair = code.substr(at, 2);
    if (pair == "{{" || pair == "{%") in_tag = true;
    if (pair == "}}" || pair == "%}" || pair == "{#") in_tag = false;
    if (in_tag && (code[at] == '\'' || code[at] == '"')) strings.push_back(read_string(code, at));
  }
  return strings;
}

}  // namespace

std::optional<ChatTemplate> ChatTemplate::of(const fs::path& model) {
  if (names_gguf(model)) {
    const GgufFile file(model);
    const auto source = file.value_as<std::string>("tokenizer.chat_template");
    if (!source) return std::nullopt;
    if (first_invalid_byte(*source)) throw file.error("has a chat template that is not UTF-8");
    return ChatTemplate(model, *source, token_in(file, "bos_token"), token_in(file, "eos_token"));
  }
  const fs::path own_file = model / "chat_template.jinja";
  const fs::path config_file = model / "tokenizer_config.json";
  const Json config = fs::exists(config_file) ? read_settings(config_file) : Json();
  const bool has_own_file = fs::exists(own_file);
  const std::optional<std::string> source =
      has_own_file ? read_text_file(own_file) : default_template(member(config, "chat_template"));
  if (!source) return std::nullopt;
  return ChatTemplate(has_own_file ? own_file : config_file, *source, token_in(config, "bos_token"),
                      token_in(config, "eos_token"));
}

ChatTemplate::ChatTemplate(fs::path path, std::string source, std::string_view bos_token,
                           std::string_view eos_token)
    : path_(std::move(path)), source_(std::move(source)) {
  std::erase(source_, '\r');
  searchable_ = replaced(replaced(source_, "\\n", "\n"), "\"", "'");
  searchable_ = replaced(searchable_, "bos_token", fmt::format("bos_token={}", bos_token));
  searchable_ = replaced(searchable_, "eos_token", fmt::format("eos_token={}", eos_token));
}

bool ChatTemplate::mentions(std::string_view marker) const { return contains(searchable_, marker); }

std::vector<std::string> ChatTemplate::strings_from(std::string_view start) const {
  const size_t at = source_.find(start);
  if (at == std::string::npos) return {};
  return strings_in(std::string_view(source_).substr(at));
}

std::string ChatTemplate::reply_start() const {
  const size_t at = source_.rfind("add_generation_prompt");
  if (at == std::string::npos) return "";
  const std::string_view clause = std::string_view(source_).substr(at);
  std::vector<std::string> strings = strings_in(clause);
  // The header may be followed by a choice, whose one branch is for a caller that asks for it.
  if (strings.size() > 1 && contains(clause, "enable_thinking is")) {
    strings.erase(strings.begin() + 1);
  } else if (strings.size() > 2 && contains(clause, "if not thinking")) {
    strings.erase(strings.begin() + 2);
  }
  return fmt::to_string(fmt::join(strings, ""));
}

}  // namespace logos
