#include "runtime/text/chat_template.h"

#include <fmt/format.h>

#include "runtime/formats/gguf.h"
#include "runtime/system/files.h"
#include "runtime/system/json.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

Json read_if_present(const fs::path& file) {
  return fs::exists(file) ? read_settings(file) : Json::object();
}

/// One template, a list of named ones, or an object of them.
void add_templates(ChatFiles& files, const Json& settings, const fs::path& file) {
  const Json& given = member(settings, "chat_template");
  for (const auto& [key, item] : given.items()) {
    const Json name = given.is_array() ? member(item, "name") : Json(key.empty() ? "default" : key);
    const Json& text = given.is_array() ? member(item, "template") : item;
    if (!name.is_string() || !text.is_string()) {
      throw file_error(file, "chat_template must be a text, or a list of named templates");
    }
    files.templates[name.get<std::string>()] = {text.get<std::string>(), file};
  }
}

/// Older files give an object in place of a token's text.
void add_special_tokens(ChatFiles& files, const Json& settings) {
  if (!settings.is_object()) return;
  for (const auto& [key, given] : settings.items()) {
    if (!key.ends_with("_token")) continue;
    const Json& text = given.is_object() ? member(given, "content") : given;
    if (text.is_string()) files.special_tokens[key] = text.get<std::string>();
    if (text.is_null()) files.special_tokens.erase(key);
  }
}

/// What transformers' tokenizer classes take for a token that their settings do not mention.
Json default_tokens(const Json& config) {
  static const Json kByClass = Json::parse(R"({
    "Llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "Gemma": {"bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>",
              "pad_token": "<pad>", "mask_token": "<mask>"},
    "GPT2": {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
             "unk_token": "<|endoftext|>"},
    "GPTNeoX": {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>",
                "unk_token": "<|endoftext|>", "pad_token": "<|padding|>"},
    "Qwen2": {"eos_token": "<|endoftext|>", "unk_token": "<|endoftext|>",
              "pad_token": "<|endoftext|>"}})");
  const Json& given = member(config, "tokenizer_class");
  const std::string name = given.is_string() ? given.get<std::string>() : "";
  return member(kByClass, name.substr(0, name.find("Tokenizer")));
}

ChatFiles read_folder(const fs::path& folder) {
  ChatFiles files;
  const fs::path config_file = folder / "tokenizer_config.json";
  const Json config = read_if_present(config_file);
  add_special_tokens(files, default_tokens(config));
  add_special_tokens(files, config);
  add_special_tokens(files, member(config, "extra_special_tokens"));
  if (!config.contains("added_tokens_decoder")) {
    add_special_tokens(files, read_if_present(folder / "special_tokens_map.json"));
  }

  for (const auto& [name, file] : {std::pair{"default", "chat_template.jinja"},
                                   {"default", "additional_chat_templates/default.jinja"},
                                   {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
    if (fs::exists(folder / file)) files.templates[name] = read_template_file(folder / file);
  }
  if (files.templates.empty()) add_templates(files, config, config_file);
  const fs::path processor_file = folder / "chat_template.json";
  if (files.templates.empty())
    add_templates(files, read_if_present(processor_file), processor_file);
  return files;
}

ChatFiles read_gguf(const fs::path& path) {
  const GgufFile file(path);
  ChatFiles files;
  for (const auto& [name, key] : {std::pair{"default", "tokenizer.chat_template"},
                                  {"tool_use", "tokenizer.chat_template.tool_use"}}) {
    if (const auto text = file.value_as<std::string>(key)) files.templates[name] = {*text, path};
  }
  const std::vector<std::string_view> tokens = file.texts("tokenizer.ggml.tokens");
  // GGUF's key for the separator is misspelled.
  for (const auto& [name, key] : {std::pair{"bos_token", "bos"},
                                  {"eos_token", "eos"},
                                  {"unk_token", "unknown"},
                                  {"sep_token", "seperator"},
                                  {"pad_token", "padding"},
                                  {"mask_token", "mask"}}) {
    const int64_t id =
        file.value_as<int64_t>(fmt::format("tokenizer.ggml.{}_token_id", key)).value_or(-1);
    if (id >= 0 && id < std::ssize(tokens)) files.special_tokens[name] = tokens[id];
  }
  return files;
}

}  // namespace

ChatFiles read_chat_files(const fs::path& model) {
  return names_gguf(model) ? read_gguf(model) : read_folder(model);
}

// A byte order mark stays, since transformers prints it as part of the template.
TemplateSource read_template_file(const fs::path& file) { return {read_file(file), file}; }

}  // namespace logos
