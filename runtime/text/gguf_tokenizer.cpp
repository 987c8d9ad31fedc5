#include "runtime/text/gguf_tokenizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace logos {
namespace {

enum class TokenType : int64_t { Normal = 1, Unknown, Control, UserDefined, Unused };

/// A file only names the way in which text is cut into words. These are the stages that the
/// tokenizer.json of each name's models spells out.
struct Style {
  std::string_view name;
  std::array<std::string_view, 3> splits{};
  bool splits_as_gpt2 = false;
  bool composes = false;
  bool takes_whole_words = false;
  bool adds_start = false;  ///< Unless the file says.
};

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeek3Words =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

constexpr auto kStyles = std::to_array<Style>({
    {.name = "default", .splits_as_gpt2 = true},
    {.name = "gpt-2", .splits_as_gpt2 = true},
    {.name = "smollm", .splits = {R"(\p{N})"}, .splits_as_gpt2 = true},
    {.name = "refact", .splits = {R"(\p{N})"}, .splits_as_gpt2 = true},
    {.name = "llama-bpe", .splits = {kLlama3Words}, .takes_whole_words = true, .adds_start = true},
    {.name = "dbrx", .splits = {kLlama3Words}},
    {.name = "qwen2", .splits = {kQwen2Words}, .composes = true},
    {.name = "qwen35", .splits = {kQwen35Words}, .composes = true},
    {.name = "deepseek-v3",
     .splits = {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", kDeepSeek3Words}},
});

/// A file has room for one eos_token_id, where a model may have a list of them.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>"});

std::string key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }

const Style& style_of(const GgufFile& file) {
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

std::vector<float> read_scores(const GgufFile& file, const Tokens& tokens) {
  std::vector<float> scores;
  const std::optional<Setting> given = file.value(key("scores"));
  if (const auto* list = given ? std::get_if<std::vector<Setting>>(&given->value) : nullptr) {
    for (const Setting& item : *list) {
      const double* score = std::get_if<double>(&item.value);
      if (score != nullptr && !std::isnan(*score)) scores.push_back(static_cast<float>(*score));
    }
  }
  if (std::ssize(scores) == tokens.size()) return scores;
  throw file.error(fmt::format("has {} tokens, but {} scores", tokens.size(), scores.size()));
}

Fallback sentencepiece_fallback(const Tokens& tokens) {
  Fallback fallback{.to_bytes = true, .fuses_unknown = true};
  const auto unknown = std::ranges::find(tokens.types, fmt::underlying(TokenType::Unknown));
  if (unknown != tokens.types.end()) {
    fallback.unknown = tokens.spellings[unknown - tokens.types.begin()];
  }
  return fallback;
}

void read_vocabulary(const GgufFile& file, TokenizerRules& rules) {
  const Tokens tokens(file);
  if (tokens.size() == 0) throw file.error(fmt::format("has no {}", key("tokens")));
  std::vector<std::string_view> merges;
  std::vector<float> scores;
  Fallback fallback;
  if (rules.is_byte_level) {
    merges = file.texts(key("merges"));
  } else {
    scores = read_scores(file, tokens);
    fallback = sentencepiece_fallback(tokens);
  }

  rules.encoder = BytePairEncoder(tokens.size(), merges.size(), fallback);
  for (int32_t id = 0; id < tokens.size(); ++id) {
    const std::string_view spelling = tokens.spellings[id];
    const TokenType type = tokens.type_of(id);
    if (type == TokenType::Unused || spelling.empty()) continue;
    const bool is_scored = !scores.empty() && type == TokenType::Normal;
    rules.encoder.add_token(spelling, id, is_scored ? std::optional(scores[id]) : std::nullopt);
    if (type < TokenType::Unknown || type > TokenType::UserDefined) continue;
    if (first_invalid_byte(spelling)) throw file.error(fmt::format("token {} is not UTF-8", id));
    rules.added_tokens.push_back({std::string(spelling), id, type != TokenType::UserDefined});
    rules.text_of_added_token[id] = spelling;
  }
  for (const std::string_view merge : merges) rules.encoder.add_merge(merge);
}

/// `which` is "bos" or "eos".
std::vector<int64_t> frame(const GgufFile& file, std::string_view which, bool by_default) {
  if (!file.value_as<bool>(key(fmt::format("add_{}_token", which))).value_or(by_default)) return {};
  const std::string name = key(fmt::format("{}_token_id", which));
  const std::optional<int64_t> id = file.value_as<int64_t>(name);
  if (!id) throw file.error(fmt::format("needs {} to frame a text, but has none", name));
  if (*id < 0 || *id >= std::ssize(file.texts(key("tokens")))) {
    throw file.error(fmt::format("has the {} {}, which is no token", name, *id));
  }
  return {*id};
}

TokenizerRules byte_level_rules(const GgufFile& file) {
  const Style& style = style_of(file);
  TokenizerRules rules;
  rules.takes_whole_words = style.takes_whole_words;
  if (style.composes) rules.normalizers.push_back(normalizer_to(NormalForm::Nfc));
  for (const std::string_view split : style.splits) {
    if (!split.empty()) rules.splits.push_back({Regex(split)});
  }
  if (style.splits_as_gpt2) rules.last_split = {Regex(kGpt2Words)};
  if (file.value_as<bool>(key("add_space_prefix")).value_or(false)) {
    rules.prefix_space = PrefixSpace::Always;
  }
  rules.frame_start = frame(file, "bos", style.adds_start);
  return rules;
}

TokenizerRules sentencepiece_rules(const GgufFile& file) {
  if (file.value_as<bool>(key("remove_extra_whitespaces")).value_or(false)) {
    throw file.error(fmt::format("{} is not supported", key("remove_extra_whitespaces")));
  }
  TokenizerRules rules;
  if (file.value_as<bool>(key("add_space_prefix")).value_or(true)) {
    rules.normalizers.push_back(prepending(" "));
    rules.stripping = Stripping::OneSpace;
  }
  rules.marks_spaces = true;
  rules.is_byte_level = false;
  rules.decodes_byte_tokens = true;
  rules.frame_start = frame(file, "bos", true);
  return rules;
}

}  // namespace

TokenizerRules read_gguf_tokenizer(const GgufFile& file) {
  const auto model = file.value_as<std::string>(key("model"));
  if (!model) throw file.error("holds no tokenizer, so it takes token ids and not text");
  if (model != "gpt2" && model != "llama") {
    throw file.error(fmt::format(
        "the tokenizer model {:?} is not supported; \"gpt2\" and \"llama\" are", *model));
  }
  TokenizerRules rules = model == "gpt2" ? byte_level_rules(file) : sentencepiece_rules(file);
  read_vocabulary(file, rules);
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
