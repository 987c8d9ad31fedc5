#include "runtime/text/gguf_tokenizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

namespace logos {
namespace {

enum class TokenType : int64_t { Normal = 1, Unknown, Control, UserDefined, Unused };

/// A file only names the way in which text is cut into words. These are the stages that the
/// tokenizer.json of each name's models spells out.
struct Style {
  std::string_view names;  ///< With spaces between them.
  std::array<std::string_view, 6> splits{};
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

/// These two cut a word where a capital follows a small letter.
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// DeepSeek-V2 lists its letters one range at a time. They are those that have a case, but for
/// these.
constexpr std::string_view kDeepSeek2Letters =
    R"(\s?(?:(?![\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2D})"
    R"(\x{A790}-\x{A7FF}\x{AB30}-\x{AB6F}\x{10570}-\x{105BF}\x{10D40}-\x{10D8F})"
    R"(\x{16E40}-\x{1DFFF}])[\p{Lu}\p{Ll}\p{Lt}])+)";
constexpr std::string_view kDeepSeek2Punctuation =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+)";
constexpr std::string_view kDeepSeek2Scripts = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)";

constexpr std::string_view kDigit = R"(\p{N})";
constexpr std::string_view kLineEnd = R"([\r\n])";

constexpr auto kStyles = std::to_array<Style>({
    {.names = "default gpt-2 phi-2 mellum gigachat exaone4 granite-docling",
     .splits_as_gpt2 = true},
    {.names = "olmo mpt", .splits_as_gpt2 = true, .composes = true},
    {.names = "smollm refact starcoder", .splits = {kDigit}, .splits_as_gpt2 = true},
    {.names = "command-r", .splits = {kDigit}, .splits_as_gpt2 = true, .composes = true},
    {.names = "falcon", .splits = {R"([\p{P}$+<=>^~|`]+)", kGpt2Words, "[0-9]{3}"}},
    {.names = "llama-bpe llama3 llama-v3 falcon3 lfm2",
     .splits = {kLlama3Words},
     .takes_whole_words = true,
     .adds_start = true},
    {.names = "glm4", .splits = {kLlama3Words}, .takes_whole_words = true},
    {.names = "dbrx smaug-bpe chatglm-bpe", .splits = {kLlama3Words}},
    {.names = "qwen2 deepseek-r1-qwen megrez", .splits = {kQwen2Words}, .composes = true},
    {.names = "qwen35", .splits = {kQwen35Words}, .composes = true},
    {.names = "tekken pixtral",
     .splits = {kTekkenWords},
     .takes_whole_words = true,
     .adds_start = true},
    {.names = "gpt-4o llama4", .splits = {kGpt4oWords}, .takes_whole_words = true},
    {.names = "deepseek-coder",
     .splits = {kLineEnd, R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeek2Scripts, kDigit}},
    {.names = "deepseek-llm",
     .splits = {kLineEnd, kDeepSeek2Letters, kDeepSeek2Punctuation, R"(\s+$)", kDeepSeek2Scripts,
                kDigit}},
    {.names = "deepseek-v3",
     .splits = {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)", kDeepSeek3Words}},
});

/// A file has room for one eos_token_id, where a model may have a list of them.
constexpr auto kEndSpellings = std::to_array<std::string_view>(
    {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>",
     "<|eom|>", "<end_of_turn>", "<eos>", "<|end|>", "<|return|>", "<|call|>"});

std::string key(std::string_view name) { return fmt::format("tokenizer.ggml.{}", name); }

const Style& style_of(const GgufFile& file) {
  const std::string name = file.value_as<std::string>(key("pre")).value_or("default");
  std::vector<std::string_view> names;
  for (const Style& style : kStyles) {
    for (const auto word : std::views::split(style.names, ' ')) {
      if (names.emplace_back(word.begin(), word.end()) == name) return style;
    }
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

/// Phi-3's role markers swallow the white space after them. A file has no room to say so, and
/// they are known by the placeholders that follow them in the vocabulary.
void restore_space_taking(TokenizerRules& rules) {
  if (rules.is_byte_level || !rules.encoder.id_of("<|placeholder1|>")) return;
  for (AddedToken& token : rules.added_tokens) {
    token.takes_space_after =
        token.text != "<s>" && token.text != "<unk>" && token.text != "<|endoftext|>";
  }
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
  restore_space_taking(rules);
  rules.frame_end = frame(file, "eos", false);
  return rules;
}

std::vector<int64_t> gguf_end_tokens(const GgufFile& file) {
  std::vector<int64_t> ids;
  for (const char* name : {"eos_token_id", "eot_token_id", "eom_token_id"}) {
    if (const auto id = file.value_as<int64_t>(key(name))) ids.push_back(*id);
  }
  const Tokens tokens(file);
  // Where a reply ends with <|return|>, <|end|> only ends one of its messages.
  const bool has_return = std::ranges::count(tokens.spellings, "<|return|>") != 0;
  for (int32_t id = 0; id < tokens.size(); ++id) {
    const std::string_view spelling = tokens.spellings[id];
    const TokenType type = tokens.type_of(id);
    if (type != TokenType::Control && type != TokenType::UserDefined) continue;
    if (has_return && spelling == "<|end|>") continue;
    if (std::ranges::count(kEndSpellings, spelling) != 0) ids.push_back(id);
  }
  return ids;
}

}  // namespace logos
