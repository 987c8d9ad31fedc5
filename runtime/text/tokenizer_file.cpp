#include "runtime/text/tokenizer_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <unordered_map>

#include "runtime/system/files.h"
#include "runtime/system/json.h"
#include "runtime/text/bert_text.h"
#include "runtime/text/character_map.h"
#include "runtime/text/tokenizer_config.h"

namespace logos {
namespace {

/// Faults are thrown without the file's name, which `read_tokenizer_file` adds.
Error unsupported(std::string_view what) {
  return Error(fmt::format(
      "{} is not supported; logosc reads the usual forms of BPE, WordPiece and Unigram", what));
}

std::string text_at(const Json& json, const char* key) { return json.at(key).get<std::string>(); }

std::string type_of(const Json& stage) { return text_at(stage, "type"); }

bool is_set(const Json& json, std::string_view key) {
  const Json& value = member(json, key);
  return !(value.is_null() || value == false || value == 0 || value == "");
}

/// The stages of `root`, in order, with every Sequence (whose list is named `key`) spread out.
std::vector<const Json*> stages_of(const Json& root, const char* key) {
  std::vector<const Json*> stages;
  std::vector<const Json*> pending{&root};
  while (!pending.empty()) {
    const Json& stage = *pending.back();
    pending.pop_back();
    if (stage.is_null()) continue;
    if (type_of(stage) != "Sequence") {
      stages.push_back(&stage);
      continue;
    }
    const Json& list = stage.at(key);
    for (size_t index = list.size(); index-- > 0;) pending.push_back(&list.at(index));
  }
  return stages;
}

int32_t token_id(const Json& json) {
  if (!json.is_number_unsigned() || json.get<uint64_t>() > std::numeric_limits<int32_t>::max()) {
    throw Error("a token's id is not a whole number from 0 to 2^31 - 1");
  }
  return json.get<int32_t>();
}

/// Older files write "left right", and newer ones ["left", "right"].
std::pair<std::string, std::string> halves_of(const Json& merge) {
  if (!merge.is_string()) return {merge.at(0).get<std::string>(), merge.at(1).get<std::string>()};
  const auto& text = merge.get_ref<const std::string&>();
  const size_t space = text.find(' ');
  if (space == std::string::npos) throw Error(fmt::format("the merge {:?} is not a pair", text));
  return {text.substr(0, space), text.substr(space + 1)};
}

/// In the order of their ids.
std::vector<std::pair<int32_t, std::string_view>> tokens_of(const Json& model) {
  std::vector<std::pair<int32_t, std::string_view>> tokens;
  for (const auto& [spelling, id] : model.at("vocab").get_ref<const Json::object_t&>()) {
    tokens.emplace_back(token_id(id), spelling);
  }
  std::ranges::sort(tokens);
  return tokens;
}

void read_bpe(const Json& model, TokenizerRules& rules) {
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (is_set(model, option)) throw unsupported(fmt::format("the BPE option {}", option));
  }

  const auto tokens = tokens_of(model);
  const Json& merges = model.at("merges");
  rules.takes_whole_words = is_set(model, "ignore_merges");
  Fallback fallback{.to_bytes = is_set(model, "byte_fallback"),
                    .fuses_unknown = is_set(model, "fuse_unk")};
  if (is_set(model, "unk_token")) fallback.unknown = text_at(model, "unk_token");
  rules.encoder = BytePairEncoder(tokens.size(), merges.size(), fallback);
  for (const auto& [id, spelling] : tokens) rules.encoder.add_token(spelling, id);

  for (const Json& merge : merges) {
    const auto [left, right] = halves_of(merge);
    for (const std::string& token : {left, right, left + right}) {
      if (rules.encoder.id_of(token)) continue;
      throw Error(fmt::format("a merge needs the token {:?}, which the vocabulary lacks", token));
    }
    rules.encoder.add_merge(left + ' ' + right);
  }
}

void read_word_piece(const Json& model, TokenizerRules& rules) {
  const auto tokens = tokens_of(model);
  const std::string unknown = text_at(model, "unk_token");
  rules.encoder = BytePairEncoder(tokens.size(), 0, {.unknown = unknown});
  for (const auto& [id, spelling] : tokens) rules.encoder.add_token(spelling, id);
  const std::optional<int32_t> id = rules.encoder.id_of(unknown);
  if (!id) throw Error(fmt::format("the vocabulary lacks its unk_token, {:?}", unknown));
  rules.word_piece = {.prefix = text_at(model, "continuing_subword_prefix"),
                      .unknown = *id,
                      .most_characters = model.at("max_input_chars_per_word").get<size_t>()};
}

/// The library reads a number as its digits over a power of ten, which may be one bit off. That
/// bit breaks the tie between two orders of the same tokens, as in a long run of dots.
double as_the_library_reads(double score) {
  std::string digits = fmt::format("{}", score);
  const size_t point = digits.find('.');
  if (point == std::string::npos || digits.find('e') != std::string::npos) return score;
  digits.erase(point, 1);
  int64_t whole = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), whole);
  double power = 1;
  for (size_t place = point; place < digits.size(); ++place) power *= 10;
  return static_cast<double>(whole) / power;
}

void read_unigram(const Json& model, TokenizerRules& rules) {
  if (is_set(model, "byte_fallback")) throw unsupported("the Unigram option byte_fallback");
  const auto& tokens = model.at("vocab").get_ref<const Json::array_t&>();
  if (tokens.empty()) throw Error("the vocabulary is empty");
  Unigram unigram;
  Fallback fallback;
  if (const Json& id = member(model, "unk_id"); !id.is_null()) {
    unigram.unknown = token_id(id);
    fallback.unknown = model.at("vocab").at(token_id(id)).at(0).get<std::string>();
  }
  rules.encoder = BytePairEncoder(tokens.size(), 0, fallback);
  for (const Json& token : tokens) {
    const auto& spelling = token.at(0).get_ref<const std::string&>();
    rules.encoder.add_token(spelling, static_cast<int32_t>(unigram.scores.size()));
    unigram.scores.push_back(as_the_library_reads(token.at(1).get<double>()));
    unigram.longest_token = std::max(unigram.longest_token, spelling.size());
  }
  unigram.least_score = std::ranges::min(unigram.scores);
  rules.unigram = std::move(unigram);
}

void read_model(const Json& model, TokenizerRules& rules) {
  // Older files leave the type to be told from the keys.
  const std::string type = is_set(model, "type")                        ? type_of(model)
                           : model.contains("unk_id")                   ? "Unigram"
                           : model.contains("max_input_chars_per_word") ? "WordPiece"
                                                                        : "BPE";
  if (type == "BPE") return read_bpe(model, rules);
  if (type == "WordPiece") return read_word_piece(model, rules);
  if (type == "Unigram") return read_unigram(model, rules);
  throw unsupported("the model " + type);
}

/// What a Replace stage looks for.
std::string sought_by(const Json& stage) {
  if (!is_set(stage.at("pattern"), "String")) {
    throw unsupported("a Replace whose pattern is not a String");
  }
  return text_at(stage.at("pattern"), "String");
}

Normalizer read_bert_normalizer(const Json& stage) {
  const bool lowercases = stage.at("lowercase").get<bool>();
  const Json& strips = member(stage, "strip_accents");
  return BertNormalizer{.cleans = stage.at("clean_text").get<bool>(),
                        .spaces_ideographs = stage.at("handle_chinese_chars").get<bool>(),
                        .strips_accents = strips.is_null() ? lowercases : strips.get<bool>(),
                        .lowercases = lowercases};
}

Normalizer read_strip(const Json& stage) {
  return [left = is_set(stage, "strip_left"),
          right = is_set(stage, "strip_right")](std::string_view text) {
    if (left) text = without_leading_space(text);
    return std::string(right ? without_trailing_space(text) : text);
  };
}

/// How a converted SentencePiece model seeks the spaces that it makes one.
constexpr std::string_view kSeveralSpaces = " {2,}";

Normalizer replacing_several_spaces(const std::string& content) {
  return [content](std::string_view text) {
    std::string result;
    for (size_t at = text.find("  "); at != std::string_view::npos; at = text.find("  ")) {
      result.append(text.substr(0, at)).append(content);
      text.remove_prefix(std::min(text.find_first_not_of(' ', at), text.size()));
    }
    return result.append(text);
  };
}

Normalizer read_normalizer(const Json& stage) {
  using enum NormalForm;
  const std::unordered_map<std::string, NormalForm> forms{
      {"NFC", Nfc}, {"NFD", Nfd}, {"NFKC", Nfkc}, {"NFKD", Nfkd}};
  const std::string type = type_of(stage);
  if (forms.contains(type)) return normalizer_to(forms.at(type));
  if (type == "Prepend") return prepending(text_at(stage, "prepend"));
  if (type == "BertNormalizer") return read_bert_normalizer(stage);
  if (type == "Precompiled") return CharacterMap(text_at(stage, "precompiled_charsmap"));
  if (type == "Lowercase") return lowercased;
  if (type == "Strip") return read_strip(stage);
  if (type != "Replace") throw unsupported("the normalizer " + type);
  if (member(stage.at("pattern"), "Regex") == Json(kSeveralSpaces)) {
    return replacing_several_spaces(text_at(stage, "content"));
  }
  const std::string sought = sought_by(stage);
  return replacing(sought, text_at(stage, "content"));
}

Cut cut_of(const Json& split) {
  const std::string behavior = text_at(split, "behavior");
  const bool inverts = is_set(split, "invert");
  if (behavior == "Isolated") return Cut::AroundMatches;
  if (behavior == "Removed" && inverts) return Cut::OnlyMatches;
  if (behavior == "MergedWithPrevious" && !inverts) return Cut::AfterMatches;
  if (behavior == "MergedWithNext" && !inverts) return Cut::BeforeMatches;
  throw unsupported("the Split behavior " + behavior + (inverts ? " with invert" : ""));
}

WordSplit read_split(const Json& stage) {
  const std::string type = type_of(stage);
  if (type == "Digits") return {Regex(is_set(stage, "individual_digits") ? "\\p{N}" : "\\p{N}+")};
  if (type == "BertPreTokenizer") return {bert_words(), Cut::OnlyMatches};
  if (type == "WhitespaceSplit") return {Regex("\\S+"), Cut::OnlyMatches};
  if (type != "Split") throw unsupported("the pre-tokenizer " + type);

  const Cut cut = cut_of(stage);
  const Json& pattern = stage.at("pattern");
  if (is_set(pattern, "String")) return {Regex::literal(text_at(pattern, "String")), cut};
  return {Regex(text_at(pattern, "Regex")), cut};
}

/// Of a Metaspace stage. Older files have `add_prefix_space` in place of a scheme.
PrefixSpace prefix_space_of(const Json& stage) {
  if (text_at(stage, "replacement") != kSpaceMark) {
    throw unsupported(fmt::format("a Metaspace whose replacement is not {}", kSpaceMark));
  }
  const auto scheme = stage.value<std::string>("prepend_scheme", "always");
  if (scheme == "never" || member(stage, "add_prefix_space") == false) return PrefixSpace::Never;
  if (scheme == "first") return PrefixSpace::AtStartOfText;
  if (scheme == "always") return PrefixSpace::Always;
  throw unsupported("the prepend_scheme " + scheme);
}

void read_pre_tokenizer(const Json& pre_tokenizer, TokenizerRules& rules) {
  std::string last;
  for (const Json* stage : stages_of(pre_tokenizer, "pretokenizers")) {
    const std::string type = type_of(*stage);
    if (last == "ByteLevel" || last == "Metaspace") {
      throw unsupported(fmt::format("{} after the pre-tokenizer {}", type, last));
    }
    last = type;
    if (type == "ByteLevel") {
      if (is_set(*stage, "add_prefix_space")) rules.prefix_space = PrefixSpace::Always;
      if (member(*stage, "use_regex") != false) rules.last_split = {Regex(kGpt2Words)};
    } else if (type == "Metaspace") {
      rules.prefix_space = prefix_space_of(*stage);
      rules.marks_spaces = true;
      if (member(*stage, "split") != false) {
        rules.last_split = {Regex::literal(kSpaceMark), Cut::BeforeMatches};
      }
    } else {
      rules.splits.push_back(read_split(*stage));
    }
  }
  rules.is_byte_level = last == "ByteLevel";
  if (rules.word_piece) {
    if (rules.is_byte_level || rules.marks_spaces) throw unsupported("WordPiece after " + last);
    return;
  }
  if (!rules.is_byte_level && !rules.marks_spaces && !rules.normalize(" ").ends_with(kSpaceMark)) {
    throw unsupported(fmt::format(
        "a pre-tokenizer without ByteLevel, where spaces do not become {},", kSpaceMark));
  }
}

void read_added_tokens(const Json& tokens, TokenizerRules& rules) {
  for (const Json& json : tokens) {
    AddedToken token{.text = text_at(json, "content"),
                     .id = token_id(json.at("id")),
                     .is_special = is_set(json, "special"),
                     .takes_space_before = is_set(json, "lstrip"),
                     .takes_space_after = is_set(json, "rstrip")};
    if (is_set(json, "single_word")) {
      throw unsupported(fmt::format("single_word, on the added token {:?},", token.text));
    }
    if (is_set(json, "normalized")) token.normal_text = rules.normalize(token.text);
    rules.text_of_added_token[token.id] = token.normal_text.value_or(token.text);
    if (!token.text.empty()) rules.added_tokens.push_back(std::move(token));
  }
}

void read_template(const Json& processor, TokenizerRules& rules) {
  std::vector<int64_t> start;
  std::vector<int64_t>* side = &start;
  for (const Json& piece : processor.at("single")) {
    if (piece.contains("Sequence")) {
      side = &rules.frame_end;
      continue;
    }
    const std::string name = text_at(piece.at("SpecialToken"), "id");
    for (const Json& id : processor.at("special_tokens").at(name).at("ids")) {
      side->push_back(token_id(id));
    }
  }
  rules.frame_start.insert(rules.frame_start.begin(), start.begin(), start.end());
}

void read_post_processor(const Json& post_processor, TokenizerRules& rules) {
  for (const Json* stage : stages_of(post_processor, "processors")) {
    const std::string type = type_of(*stage);
    if (type == "TemplateProcessing") {
      read_template(*stage, rules);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      rules.frame_start.insert(rules.frame_start.begin(), token_id(stage->at("cls").at(1)));
      rules.frame_end.push_back(token_id(stage->at("sep").at(1)));
    } else if (type != "ByteLevel") {  // Which only moves offsets.
      throw unsupported("the post-processor " + type);
    }
  }
}

void check_byte_level_decoder(const Json& decoder) {
  for (const Json* stage : stages_of(decoder, "decoders")) {
    if (type_of(*stage) != "ByteLevel") throw unsupported("the decoder " + type_of(*stage));
  }
}

void read_word_piece_decoder(const Json& decoder, const std::string& prefix,
                             TokenizerRules& rules) {
  if (member(decoder, "type") != "WordPiece" || text_at(decoder, "prefix") != prefix) {
    throw unsupported("a WordPiece model without a WordPiece decoder of the same prefix");
  }
  rules.tidies_spaces = is_set(decoder, "cleanup");
}

/// Replace or Metaspace, and then any of ByteFallback, Fuse and Strip, in that order.
void read_sentencepiece_decoder(const Json& decoder, TokenizerRules& rules) {
  const std::vector<const Json*> stages = stages_of(decoder, "decoders");
  size_t next = 0;
  const auto take = [&](std::string_view type) {
    return next < stages.size() && type_of(*stages[next]) == type ? stages[next++] : nullptr;
  };
  if (const Json* stage = take("Metaspace")) {
    if (prefix_space_of(*stage) != PrefixSpace::Never) {
      rules.stripping = Stripping::SpacesOfFirstToken;
    }
  } else if (stage = take("Replace");
             !stage || sought_by(*stage) != kSpaceMark || text_at(*stage, "content") != " ") {
    throw unsupported(
        fmt::format("a decoder that does not first turn {} into a space", kSpaceMark));
  }
  rules.decodes_byte_tokens = take("ByteFallback") != nullptr;
  if (const Json* strip = take("Fuse") ? take("Strip") : nullptr) {
    if (text_at(*strip, "content") != " " || strip->at("start") != 1 || is_set(*strip, "stop") ||
        rules.stripping != Stripping::None) {
      throw unsupported("a decoder that strips anything but one space at the start");
    }
    rules.stripping = Stripping::OneSpace;
  }
  if (next < stages.size()) throw unsupported("the decoder " + type_of(*stages[next]) + " there");
}

}  // namespace

TokenizerRules read_tokenizer_file(const std::filesystem::path& path) {
  Json json = path.extension() == ".txt" ? bert_tokenizer_of(path) : read_json_object(path);
  apply_tokenizer_config(path.parent_path(), json);
  try {
    TokenizerRules rules;
    read_model(json.at("model"), rules);
    for (const Json* stage : stages_of(member(json, "normalizer"), "normalizers")) {
      rules.normalizers.push_back(read_normalizer(*stage));
    }
    read_pre_tokenizer(member(json, "pre_tokenizer"), rules);
    read_added_tokens(member(json, "added_tokens"), rules);
    read_post_processor(member(json, "post_processor"), rules);
    if (rules.word_piece) {
      read_word_piece_decoder(member(json, "decoder"), rules.word_piece->prefix, rules);
    } else if (rules.is_byte_level) {
      check_byte_level_decoder(member(json, "decoder"));
    } else {
      read_sentencepiece_decoder(member(json, "decoder"), rules);
    }
    return rules;
  } catch (const Error& fault) {
    throw file_error(path, fault.message());
  } catch (const Json::exception& fault) {
    throw file_error(path, fmt::format("is not laid out as a tokenizer: {}", reason_of(fault)));
  }
}

}  // namespace logos
