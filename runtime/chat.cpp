// A chat template is a Jinja program. We do not run it: we recognise ChatML from its string
// literals, and refuse a template that shows any sign of writing something more.
#include "runtime/chat.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/files.h"
#include "runtime/gguf.h"
#include "runtime/json.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSystemStart = "<|im_start|>system\n";
constexpr std::string_view kAssistantStart = "<|im_start|>assistant\n";
constexpr std::string_view kEnd = "<|im_end|>\n";

struct Template {
  fs::path path;
  std::string text;
};

std::optional<Template> folder_template(const fs::path& folder) {
  const fs::path own_file = folder / "chat_template.jinja";
  if (fs::exists(own_file)) return Template{own_file, read_file(own_file)};

  const fs::path path = folder / "tokenizer_config.json";
  const Json config = fs::exists(path) ? read_json_object(path) : Json();
  const Json& given = member(config, "chat_template");
  if (given.is_string()) return Template{path, given.get<std::string>()};
  for (const Json& named : given) {
    const Json& text = member(named, "template");
    if (member(named, "name") == "default" && text.is_string()) {
      return Template{path, text.get<std::string>()};
    }
  }
  return std::nullopt;
}

Template find_template(const fs::path& model) {
  if (names_gguf(model)) {
    const auto text = GgufFile(model).value_as<std::string>("tokenizer.chat_template");
    if (text) return {model, *text};
  } else if (const std::optional<Template> found = folder_template(model)) {
    return *found;
  }
  throw file_error(model, "this model has no chat template, so it takes a plain prompt");
}

/// Reads the literal whose opening quote is at `at`, and leaves `at` on the closing one.
std::string read_literal(std::string_view code, size_t& at) {
  std::string literal;
  for (const char quote = code[at++]; at < code.size() && code[at] != quote; ++at) {
    if (code[at] == '\\' && at + 1 < code.size()) {
      const char escaped = code[++at];
      literal += escaped == 'n' ? '\n' : escaped == 't' ? '\t' : escaped;
    } else if (code[at] != '\r') {
      literal += code[at];
    }
  }
  return literal;
}

/// The strings within the template's `{{ }}` and `{% %}` tags.
std::vector<std::string> literals_in(std::string_view code) {
  std::vector<std::string> literals;
  bool in_tag = false;
  for (size_t at = 0; at < code.size(); ++at) {
    const std::string_view pair = code.substr(at, 2);
    if (pair == "{{" || pair == "{%") in_tag = true;
    if (pair == "}}" || pair == "%}") in_tag = false;
    if (in_tag && (code[at] == '\'' || code[at] == '"')) literals.push_back(read_literal(code, at));
  }
  return literals;
}

bool mentions(std::string_view code, std::string_view word) {
  return code.find(word) != std::string_view::npos;
}

/// Whether the assistant's turn starts with its header and no more. Qwen3 adds an empty thought,
/// but only for a caller that turns thinking off.
bool ends_plainly(std::string_view code) {
  const size_t clause = code.rfind("add_generation_prompt");
  if (clause == std::string_view::npos) return false;
  code.remove_prefix(clause);
  const std::vector<std::string> literals = literals_in(code);
  return literals.size() == (mentions(code, "enable_thinking is false") ? 2 : 1) &&
         literals[0] == kAssistantStart;
}

bool is_chatml(std::string_view code, const std::vector<std::string>& literals) {
  for (const char* extra : {"bos_token", "eos_token", "strftime_now", "set system", "trim"}) {
    if (mentions(code, extra)) return false;
  }
  return ends_plainly(code) && std::ranges::count(literals, "<|im_start|>") > 0 &&
         mentions(code, "<|im_end|>");
}

}  // namespace

std::string chat_prompt(const fs::path& model, const std::vector<Message>& messages) {
  const Template found = find_template(model);
  const std::vector<std::string> literals = literals_in(found.text);
  if (!is_chatml(found.text, literals)) {
    throw file_error(found.path,
                     "this chat template is not plain ChatML, the one chat format supported; spell "
                     "the conversation out in a plain prompt");
  }

  std::string prompt;
  const auto default_system = std::ranges::find_if(literals, [](const std::string& literal) {
    return literal.starts_with(kSystemStart) && literal.ends_with(kEnd);
  });
  const bool has_system = !messages.empty() && messages.front().role == "system";
  if (!has_system && default_system != literals.end()) prompt = *default_system;
  for (const Message& message : messages) {
    prompt += fmt::format("<|im_start|>{}\n{}{}", message.role, message.content, kEnd);
  }
  return prompt.append(kAssistantStart);
}

}  // namespace logos
