#include "runtime/text/tokenizer_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "runtime/system/files.h"
#include "runtime/text/text.h"
#include "runtime/text/tokenizer_rules.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigName = "tokenizer_config.json";

/// In the order in which new ones get their ids.
constexpr auto kRoles = std::to_array<std::string_view>(
    {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});

Json read_if_present(const fs::path& path) {
  return fs::exists(path) ? read_settings(path) : Json::object();
}

/// Adds to tokenizer.json's list of added tokens, as the `tokenizers` library would.
class AddedTokens {
 public:
  explicit AddedTokens(Json& tokenizer)
      : list_(tokenizer["added_tokens"]),
        vocabulary_(tokenizer.at("model").at("vocab")),
        next_id_(std::ssize(vocabulary_)) {
    for (size_t place = 0; place < list_.size(); ++place) {
      places_[list_.at(place).at("content").get<std::string>()] = place;
      next_id_ = std::max(next_id_, int64_t{list_.at(place).at("id").get<int32_t>()} + 1);
    }
  }

  bool has(const std::string& content) const { return places_.contains(content); }

  /// A token that is already there keeps its id, and takes the new flags.
  void add(const std::string& content, const Json& flags, bool is_special) {
    if (content.empty()) return;
    if (places_.try_emplace(content, list_.size()).second) {
      const Json known = id_in_vocabulary(content);
      const Json id = known.is_null() ? Json(static_cast<uint64_t>(next_id_++)) : known;
      list_.push_back({{"content", content}, {"id", id}});
    }
    Json& token = list_.at(places_.at(content));
    token["special"] = is_special;
    token["normalized"] = flags.value("normalized", !is_special);
    for (const char* flag : {"lstrip", "rstrip", "single_word"})
      token[flag] = flags.value(flag, false);
  }

 private:
  /// Or null. A Unigram vocabulary is a list of tokens with their scores.
  Json id_in_vocabulary(const std::string& content) const {
    if (vocabulary_.is_object()) return member(vocabulary_, content);
    for (size_t id = vocabulary_.size(); id-- > 0;) {
      if (vocabulary_.at(id).at(0) == content) return id;
    }
    return nullptr;
  }

  Json& list_;
  const Json& vocabulary_;
  int64_t next_id_;
  std::map<std::string, size_t> places_;
};

/// Each is a text, or an object with the text as its content.
std::vector<const Json*> special_tokens_in(const Json& config) {
  std::vector<const Json*> tokens;
  for (const std::string_view role : kRoles) tokens.push_back(&member(config, role));
  for (const auto& [key, value] : config.items()) {
    if (key.ends_with("_token")) tokens.push_back(&value);
  }
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    for (const Json& token : member(config, key)) tokens.push_back(&token);
  }
  std::erase_if(tokens,
                [](const Json* token) { return !token->is_string() && !token->is_object(); });
  return tokens;
}

std::string content_of(const Json& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

void add_tokens(const fs::path& folder, const Json& config, Json& tokenizer) {
  AddedTokens added(tokenizer);
  std::vector<const Json*> special = special_tokens_in(config);
  const bool is_older = !config.contains("added_tokens_decoder");
  const Json older =
      is_older ? read_if_present(folder / "special_tokens_map.json") : Json::object();
  std::ranges::copy(special_tokens_in(older), std::back_inserter(special));

  if (is_older) {
    const Json ids = read_if_present(folder / "added_tokens.json");
    std::map<int64_t, std::string> by_id;
    for (const auto& [content, id] : ids.items()) by_id[id.get<int64_t>()] = content;
    for (const auto& [id, content] : by_id) {
      const auto is_this = [&](const Json* token) { return content_of(*token) == content; };
      if (!added.has(content))
        added.add(content, Json::object(), std::ranges::any_of(special, is_this));
    }
  }
  // The keys are ids, so a shorter one comes first.
  std::map<std::pair<size_t, std::string>, const Json*> listed;
  for (const auto& [id, token] : member(config, "added_tokens_decoder").items()) {
    listed[{id.size(), id}] = &token;
  }
  for (const auto& [id, token] : listed) {
    added.add(content_of(*token), *token, token->value("special", false));
  }
  for (const Json* token : special) {
    if (added.has(content_of(*token))) continue;
    added.add(content_of(*token), token->is_object() ? *token : Json::object(), true);
  }
}

/// The pre-tokenizer's ByteLevel stage, which is always its last, or null.
Json* byte_level_stage(Json& tokenizer) {
  Json* stage = &tokenizer["pre_tokenizer"];
  while (!member(*stage, "pretokenizers").empty()) stage = &stage->at("pretokenizers").back();
  return member(*stage, "type") == "ByteLevel" ? stage : nullptr;
}

std::string class_of(const Json& config) {
  const Json& stated = member(config, "tokenizer_class");
  return stated.is_string() ? stated.get<std::string>() : "";
}

/// BERT's classes take these from their configuration. Older files name no class.
void set_bert_normalizer(const Json& config, Json& tokenizer) {
  const std::string name = class_of(config);
  if (member(member(tokenizer, "normalizer"), "type") != "BertNormalizer" ||
      name.starts_with("PreTrainedTokenizer") || name == "TokenizersBackend") {
    return;
  }
  for (const auto& [key, option] :
       {std::pair{"do_lower_case", "lowercase"}, std::pair{"strip_accents", "strip_accents"},
        std::pair{"tokenize_chinese_chars", "handle_chinese_chars"}}) {
    if (config.contains(key)) tokenizer["normalizer"][option] = config.at(key);
  }
}

/// A few of transformers' classes take this from their configuration, whatever tokenizer.json says.
void set_prefix_space(const Json& config, Json& tokenizer) {
  const std::string name = class_of(config);
  const Json& adds_space = member(config, "add_prefix_space");
  if (Json* stage = byte_level_stage(tokenizer)) {
    if (name.starts_with("GPT2Tokenizer") || name.starts_with("Qwen2Tokenizer") ||
        name.starts_with("RobertaTokenizer")) {
      (*stage)["add_prefix_space"] = adds_space == true;
    }
    return;
  }
  if (!name.starts_with("LlamaTokenizer")) return;
  const char* scheme = adds_space == false                ? "never"
                       : member(config, "legacy") == true ? "always"
                                                          : "first";
  tokenizer["normalizer"] = nullptr;
  tokenizer["pre_tokenizer"] = {{"type", "Metaspace"},
                                {"replacement", kSpaceMark},
                                {"prepend_scheme", scheme},
                                {"split", false}};
  Json decoders = Json::array();
  decoders.push_back(
      {{"type", "Replace"}, {"pattern", {{"String", kSpaceMark}}}, {"content", " "}});
  decoders.push_back({{"type", "ByteFallback"}});
  decoders.push_back({{"type", "Fuse"}});
  if (adds_space != false) decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}});
  tokenizer["decoder"] = {{"type", "Sequence"}, {"decoders", std::move(decoders)}};
}

}  // namespace

Json bert_tokenizer_of(const fs::path& vocabulary) {
  const std::string name = class_of(read_if_present(vocabulary.parent_path() / kConfigName));
  if (!name.empty() && !name.starts_with("BertTokenizer") &&
      !name.starts_with("DistilBertTokenizer"))
    throw file_error(vocabulary,
                     fmt::format("is not enough for a {}, which needs tokenizer.json", name));
  Json tokenizer = Json::parse(R"({
    "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
              "max_input_chars_per_word": 100, "vocab": {}},
    "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
                   "strip_accents": null, "lowercase": true},
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": true},
    "added_tokens": []})");
  std::map<std::string, uint64_t> ids;
  std::istringstream lines(replaced(read_text_file(vocabulary), "\r\n", "\n"));
  uint64_t id = 0;
  for (std::string token; std::getline(lines, token); ++id) ids[token] = id;
  for (const char* token : {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"}) {
    if (!ids.contains(token)) throw file_error(vocabulary, fmt::format("has no {}", token));
    tokenizer["added_tokens"].push_back(
        {{"id", ids[token]}, {"content", token}, {"special", true}, {"normalized", false}});
  }
  tokenizer["model"]["vocab"] = ids;
  tokenizer["post_processor"] = {{"type", "BertProcessing"},
                                 {"cls", Json::array({"[CLS]", ids["[CLS]"]})},
                                 {"sep", Json::array({"[SEP]", ids["[SEP]"]})}};
  return tokenizer;
}

void apply_tokenizer_config(const fs::path& folder, Json& tokenizer) {
  const Json config = read_if_present(folder / kConfigName);
  for (const char* key : {"split_special_tokens", "fix_mistral_regex"}) {
    if (member(config, key) != true) continue;
    throw file_error(folder / kConfigName, fmt::format("{} is not supported", key));
  }
  // What is wrong with tokenizer.json alone is for its own reader to say.
  if (!member(member(tokenizer, "model"), "vocab").is_structured()) return;
  try {
    add_tokens(folder, config, tokenizer);
    set_prefix_space(config, tokenizer);
    set_bert_normalizer(config, tokenizer);
  } catch (const Json::exception& fault) {
    throw file_error(folder, fmt::format("tokenizer.json, {} or a file of added tokens is not laid "
                                         "out as a tokenizer: {}",
                                         kConfigName, reason_of(fault)));
  }
}

}  // namespace logos
