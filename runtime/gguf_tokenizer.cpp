#include "runtime/gguf_tokenizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace logos {
namespace {

enum class TokenType : int64_t { Normal = 1, Unknown, Control, UserDefined, Unused };

/// A file only names the way in which text is cut into words. These are the stages that the
/// tokenizer.json of each name's models spells out.
struct Style {
  std::string_view name;
  std::string_view first_split{};
  bool splits_as_gpt2 = false;
  bool composes = false;
  bool takes_whole_words = false;
  bool adds_start = false;  ///< Unless the file says.
};

constexpr auto kStyles = std::to_array<Style>({
    {.name = "default", .splits_as_gpt2 = true},
    {.name = "gpt-2", .splits_as_gpt2 = true},
    {.name = "smollm", .first_split = R"(\p{N})", .splits_as_gpt2 = true},
    {.name = "llama-bpe",
     .first_split = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     .takes_whole_words = true,
     .adds_start = true},
    {.name = "qwen2",
     .first_split = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
     .composes = true},
});

/// A file has room for one eos_token_id, where a model may have a list of them.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>"});

std::string key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }

const Style& style_of(const GgufFile& file) {
  const auto model = file.value_as<std::string>(key("model"));
  if (!model) throw file.error("holds no tokenizer, so it takes token ids and not text");
  if (model != "gpt2") {
    throw file.error(fmt::format(
        "the tokenizer model {:?} is not supported; logosc reads byte-level BPE (\"gpt2\")",
        *model));
  }
  const std::string name = file.value_as<std::string>(key("pre")).value_or("default");
  std::vector<std::string_view> names;
  for (const Style& style : kStyles) {
    if (style.name == name) return style;
    names.push_back(style.name);
  }
  throw file.error(
      fmt::format("the pre-tokenizer {:?} is not supported; {} are", name, fmt::join(names, ", ")));
}

struct Tokens {
  std::vector<std::string_view> spellings;
  std::vector<int64_t> types;

  explicit Tokens(const GgufFile& file)
      : spellings(file.texts(key("tokens"))), types(file.integers(key("token_type"))) {
    if (types.empty()) types.assign(spellings.size(), fmt::underlying(TokenType::Normal));
    if (types.size() == spellings.size()) return;
    throw file.error(fmt::format("has {} tokens, but {} types", spellings.size(), types.size()));
  }

  int32_t size() const { return static_cast<int32_t>(spellings.size()); }
  TokenType type_of(int32_t id) const { return TokenType{types[id]}; }
};

void read_vocabulary(const GgufFile& file, TokenizerRules& rules) {
  const Tokens tokens(file);
  const std::vector<std::string_view> merges = file.texts(key("merges"));
  if (tokens.size() == 0) throw file.error(fmt::format("has no {}", key("tokens")));

  rules.encoder = BytePairEncoder(tokens.size(), merges.size());
  for (int32_t id = 0; id < tokens.size(); ++id) {
    const std::string_view spelling = tokens.spellings[id];
    const TokenType type = tokens.type_of(id);
    if (type == TokenType::Unused || spelling.empty()) continue;
    rules.encoder.add_token(spelling, id);
    if (type < TokenType::Unknown || type > TokenType::UserDefined) continue;
    if (first_invalid_byte(spelling)) throw file.error(fmt::format("token {} is not UTF-8", id));
    rules.added_tokens.push_back({std::string(spelling), id});
    rules.text_of_added_token[id] = spelling;
  }
  for (const std::string_view merge : merges) rules.encoder.add_merge(merge);
}

/// `which` is "bos" or "eos".
std::vector<int64_t> frame(const GgufFile& file, std::string_view which, bool by_default) {
  if (!file.value_as<bool>(key(fmt::format("add_{}_token", which))).value_or(by_default)) return {};
  const std::string name = key(fmt::format("{}_token_id", which));
  if (const auto id = file.value_as<int64_t>(name)) return {*id};
  throw file.error(fmt::format("needs {} to frame a text, but has none", name));
}

}  // namespace

TokenizerRules read_gguf_tokenizer(const GgufFile& file) {
  const Style& style = style_of(file);
  TokenizerRules rules;
  read_vocabulary(file, rules);
  rules.takes_whole_words = style.takes_whole_words;
  if (style.composes) rules.normal_forms.push_back(NormalForm::Nfc);
  if (!style.first_split.empty()) rules.splits.push_back({Pattern(style.first_split)});
  if (style.splits_as_gpt2) rules.last_split = Pattern(kGpt2Words);
  rules.adds_prefix_space = file.value_as<bool>(key("add_space_prefix")).value_or(false);
  rules.frame_start = frame(file, "bos", style.adds_start);
  rules.frame_end = frame(file, "eos", false);
  return rules;
}

std::vector<int64_t> gguf_end_tokens(const GgufFile& file) {
  std::vector<int64_t> ids;
  for (const char* name : {"eos_token_id", "eot_token_id", "eom_token_id"}) {
    if (const auto id = file.value_as<int64_t>(key(name))) ids.push_back(*id);
  }
  const Tokens tokens(file);
  for (int32_t id = 0; id < tokens.size(); ++id) {
    if (tokens.type_of(id) != TokenType::Control) continue;
    if (std::ranges::count(kEndSpellings, tokens.spellings[id]) != 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace logos
