#include "runtime/tokenizer_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <unordered_map>

#include "runtime/files.h"
#include "runtime/json.h"

namespace logos {
namespace {

/// Faults are thrown without the file's name, which `read_tokenizer_file` adds.
using Fault = std::invalid_argument;

Fault unsupported(std::string_view what) {
  return Fault(fmt::format("{} is not supported; logosc reads byte-level BPE tokenizers", what));
}

std::string type_of(const Json& stage) { return stage.at("type").get<std::string>(); }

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
    throw Fault("a token's id is not a whole number from 0 to 2^31 - 1");
  }
  return json.get<int32_t>();
}

/// Older files write "left right", and newer ones ["left", "right"].
std::pair<std::string, std::string> halves_of(const Json& merge) {
  if (!merge.is_string()) return {merge.at(0).get<std::string>(), merge.at(1).get<std::string>()};
  const auto& text = merge.get_ref<const std::string&>();
  const size_t space = text.find(' ');
  if (space == std::string::npos) throw Fault(fmt::format("the merge {:?} is not a pair", text));
  return {text.substr(0, space), text.substr(space + 1)};
}

void read_model(const Json& model, TokenizerRules& rules) {
  if (is_set(model, "type") && type_of(model) != "BPE") {
    throw unsupported("the model " + type_of(model));
  }
  for (const char* option :
       {"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (is_set(model, option)) throw unsupported(fmt::format("the BPE option {}", option));
  }

  std::vector<std::pair<int32_t, std::string_view>> tokens;
  for (const auto& [spelling, id] : model.at("vocab").get_ref<const Json::object_t&>()) {
    tokens.emplace_back(token_id(id), spelling);
  }
  std::ranges::sort(tokens);
  const Json& merges = model.at("merges");
  rules.takes_whole_words = is_set(model, "ignore_merges");
  rules.encoder = BytePairEncoder(tokens.size(), merges.size());
  for (const auto& [id, spelling] : tokens) rules.encoder.add_token(spelling, id);
  if (is_set(model, "unk_token") && !rules.encoder.has_every_byte()) {
    throw unsupported("an unk_token for bytes that the vocabulary lacks");
  }

  for (const Json& merge : merges) {
    const auto [left, right] = halves_of(merge);
    for (const std::string& token : {left, right, left + right}) {
      if (rules.encoder.has_token(token)) continue;
      throw Fault(fmt::format("a merge needs the token {:?}, which the vocabulary lacks", token));
    }
    rules.encoder.add_merge(left + ' ' + right);
  }
}

void read_normalizer(const Json& normalizer, TokenizerRules& rules) {
  using enum NormalForm;
  const std::unordered_map<std::string, NormalForm> forms{
      {"NFC", Nfc}, {"NFD", Nfd}, {"NFKC", Nfkc}, {"NFKD", Nfkd}};
  for (const Json* stage : stages_of(normalizer, "normalizers")) {
    const std::string type = type_of(*stage);
    if (!forms.contains(type)) throw unsupported("the normalizer " + type);
    rules.normal_forms.push_back(forms.at(type));
  }
}

WordSplit read_split(const Json& stage) {
  const std::string type = type_of(stage);
  if (type == "Digits") return {Pattern(is_set(stage, "individual_digits") ? "\\p{N}" : "\\p{N}+")};
  if (type != "Split") throw unsupported("the pre-tokenizer " + type);

  const auto behavior = stage.at("behavior").get<std::string>();
  const bool removes_gaps = behavior == "Removed" && is_set(stage, "invert");
  if (behavior != "Isolated" && !removes_gaps) throw unsupported("the Split behavior " + behavior);
  const Json& expression = member(stage.at("pattern"), "Regex");
  if (!expression.is_string()) throw unsupported("a Split whose pattern is not a Regex");
  try {
    return {Pattern(expression.get<std::string>()), !removes_gaps};
  } catch (const std::invalid_argument& fault) {
    throw Fault(
        fmt::format("the pattern {} is not understood: {}", expression.dump(), fault.what()));
  }
}

void read_pre_tokenizer(const Json& pre_tokenizer, TokenizerRules& rules) {
  bool is_byte_level = false;
  for (const Json* stage : stages_of(pre_tokenizer, "pretokenizers")) {
    if (is_byte_level) throw unsupported(type_of(*stage) + " after the pre-tokenizer ByteLevel");
    is_byte_level = type_of(*stage) == "ByteLevel";
    if (!is_byte_level) {
      rules.splits.push_back(read_split(*stage));
      continue;
    }
    rules.adds_prefix_space = is_set(*stage, "add_prefix_space");
    if (member(*stage, "use_regex") != false) rules.last_split = Pattern(kGpt2Words);
  }
  if (!is_byte_level) throw unsupported("a pre-tokenizer without ByteLevel");
}

void read_added_tokens(const Json& tokens, TokenizerRules& rules) {
  for (const Json& json : tokens) {
    AddedToken token{.text = json.at("content").get<std::string>(),
                     .id = token_id(json.at("id")),
                     .after_normalizing = is_set(json, "normalized"),
                     .takes_space_before = is_set(json, "lstrip"),
                     .takes_space_after = is_set(json, "rstrip")};
    if (is_set(json, "single_word")) {
      throw unsupported(fmt::format("single_word, on the added token {:?},", token.text));
    }
    if (token.after_normalizing) {
      for (const NormalForm form : rules.normal_forms) token.text = normalized(token.text, form);
    }
    rules.text_of_added_token[token.id] = token.text;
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
    const auto name = piece.at("SpecialToken").at("id").get<std::string>();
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
    } else if (type != "ByteLevel") {  // Which only moves offsets.
      throw unsupported("the post-processor " + type);
    }
  }
}

void check_decoder(const Json& decoder) {
  for (const Json* stage : stages_of(decoder, "decoders")) {
    if (type_of(*stage) != "ByteLevel") throw unsupported("the decoder " + type_of(*stage));
  }
}

}  // namespace

TokenizerRules read_tokenizer_file(const std::filesystem::path& path) {
  const Json json = read_json_object(path);
  try {
    TokenizerRules rules;
    read_model(json.at("model"), rules);
    read_normalizer(member(json, "normalizer"), rules);
    read_pre_tokenizer(member(json, "pre_tokenizer"), rules);
    read_added_tokens(member(json, "added_tokens"), rules);
    read_post_processor(member(json, "post_processor"), rules);
    check_decoder(member(json, "decoder"));
    return rules;
  } catch (const Fault& fault) {
    throw file_error(path, fault.what());
  } catch (const Json::exception& fault) {
    throw file_error(path, fmt::format("is not laid out as a tokenizer: {}", reason_of(fault)));
  }
}

}  // namespace logos
