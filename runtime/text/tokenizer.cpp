#include "runtime/text/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>
#include <utility>

#include "ir/diagnostic.h"
#include "runtime/text/bert_text.h"
#include "runtime/text/gguf_tokenizer.h"
#include "runtime/text/tokenizer_file.h"

namespace logos {
namespace {

/// Files do not call every control token special: DeepSeek's roles are not, nor Qwen's thoughts.
Origin origin_needed(const AddedToken& token) {
  const auto starts_with_any = [&](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [&](auto each) { return token.text.starts_with(each); });
  };
  if (starts_with_any({"<think>", "</think>", "<tool_", "</tool_"})) return Origin::Assistant;
  const bool is_control = token.is_special || starts_with_any({"<|", "<｜", "<start_of_",
                                                               "<end_of_", "[INST]", "[/INST]"});
  return is_control ? Origin::Template : Origin::User;
}

/// Added tokens, to be found in a text.
class TokenFinder {
 public:
  struct Entry {
    std::string_view text;
    const AddedToken* token;
    Origin needed;
  };

  void add(const Entry& entry) {
    if (!entry.text.empty()) by_first_byte_[static_cast<uint8_t>(entry.text[0])].push_back(entry);
  }

  /// The longest that starts at `at`.
  const Entry* find(std::string_view text, size_t at, std::span<const Origin> origins) const {
    const Entry* longest = nullptr;
    for (const Entry& entry : by_first_byte_[static_cast<uint8_t>(text[at])]) {
      if (!text.substr(at).starts_with(entry.text)) continue;
      if (entry.needed != Origin::User &&
          std::ranges::min(origins.subspan(at, entry.text.size())) < entry.needed) {
        continue;
      }
      if (longest == nullptr || entry.text.size() > longest->text.size()) longest = &entry;
    }
    return longest;
  }

 private:
  std::array<std::vector<Entry>, 256> by_first_byte_;
};

/// Takes a text through the stages, from added tokens down to the characters of a word.
class Encoding {
 public:
  /// `origins` has an entry for each byte of the text, or none if all of it may spell any token.
  Encoding(const TokenizerRules& rules, std::vector<int64_t>& ids, std::vector<Origin> origins)
      : rules_(rules), ids_(ids), origins_(std::move(origins)) {
    for (const AddedToken& token : rules.added_tokens) {
      const Origin needed = origins_.empty() ? Origin::User : origin_needed(token);
      const bool is_guarded = needed != Origin::User;
      if (is_guarded && !rules.encoder.is_unknown(token.id)) kept_from_words_.insert(token.id);
      if (token.normal_text && !is_guarded) {
        after_normalizing_.add({*token.normal_text, &token, Origin::User});
      } else {
        before_normalizing_.add({token.text, &token, needed});
      }
    }
  }

  void add_text(std::string_view text) {
    around_added_tokens(text, before_normalizing_, [&](std::string_view stretch) {
      const std::string normal = rules_.normalize(stretch);
      around_added_tokens(normal, after_normalizing_, [&](std::string_view plain) {
        add_plain_text(plain, stretch.data() == text.data() && plain.data() == normal.data());
      });
    });
  }

 private:
  /// Adds the added tokens in `text`, and gives each stretch between them to `add_stretch`.
  void around_added_tokens(std::string_view text, const TokenFinder& finder,
                           const std::function<void(std::string_view)>& add_stretch) {
    size_t start = 0;
    for (size_t at = 0; at < text.size();) {
      const TokenFinder::Entry* found = finder.find(text, at, origins_);
      if (found == nullptr) {
        ++at;
        continue;
      }
      std::string_view before = text.substr(start, at - std::min(start, at));
      if (found->token->takes_space_before) before = without_trailing_space(before);
      if (!before.empty()) add_stretch(before);
      ids_.push_back(found->token->id);
      at += found->text.size();
      // The space that a token takes is still searched, and may hold the next one.
      std::string_view after = text.substr(at);
      if (found->token->takes_space_after) after = without_leading_space(after);
      start = text.size() - after.size();
    }
    if (start < text.size()) add_stretch(text.substr(start));
  }

  void add_plain_text(std::string_view text, bool is_at_start) {
    std::vector<std::string_view> pieces{text};
    for (const WordSplit& split : rules_.splits) {
      std::vector<std::string_view> smaller;
      for (const std::string_view piece : pieces) split.pattern.split(piece, split.cut, smaller);
      pieces = std::move(smaller);
    }
    for (const std::string_view piece : pieces) {
      add_piece(spaced(piece, is_at_start && piece.data() == text.data()));
    }
  }

  std::string spaced(std::string_view piece, bool is_at_start) const {
    const std::string_view space = rules_.marks_spaces ? kSpaceMark : " ";
    std::string text = replaced(piece, " ", space);
    const bool wants_space = rules_.prefix_space == PrefixSpace::Always ||
                             (rules_.prefix_space == PrefixSpace::AtStartOfText && is_at_start);
    if (wants_space && !text.starts_with(space)) text.insert(0, space);
    return text;
  }

  void add_piece(std::string_view piece) {
    if (!rules_.last_split) return add_word(piece);
    std::vector<std::string_view> words;
    rules_.last_split->pattern.split(piece, rules_.last_split->cut, words);
    for (const std::string_view word : words) add_word(word);
  }

  void add_word(std::string_view text) {
    const BytePairEncoder& encoder = rules_.encoder;
    const std::string word = rules_.is_byte_level ? byte_level_spelling(text) : std::string(text);
    std::vector<int64_t> ids;
    if (rules_.word_piece) {
      rules_.word_piece->encode(encoder, word, ids);
    } else if (rules_.unigram) {
      rules_.unigram->encode(encoder, word, ids);
    } else if (const auto whole = rules_.takes_whole_words ? encoder.id_of(word) : std::nullopt) {
      ids.push_back(*whole);
    } else {
      encoder.encode(word, ids);
    }
    for (const int64_t id : ids) {
      if (!kept_from_words_.contains(id)) {
        ids_.push_back(id);
        continue;
      }
      // The vocabulary has merges that lead to a control token.
      for (const auto letter : characters_of(*encoder.spelling_of(id)))
        encoder.encode(letter, ids_);
    }
  }

  const TokenizerRules& rules_;
  std::vector<int64_t>& ids_;
  std::vector<Origin> origins_;
  TokenFinder before_normalizing_;
  TokenFinder after_normalizing_;
  std::set<int64_t> kept_from_words_;
};

/// The library tidies each token alone, so most of these apply only to unusual vocabularies.
std::string with_tidy_spaces(std::string text) {
  for (const std::string_view mark : {" .", " ?", " !", " ,"}) {
    text = replaced(text, mark, mark.substr(1));
  }
  text = replaced(replaced(text, " ' ", "'"), " do not", " don't");
  for (const std::string_view ending : {" n't", " 'm", " 's", " 've", " 're"}) {
    text = replaced(text, ending, ending.substr(1));
  }
  return text;
}

std::optional<std::string> bytes_of_token(const TokenizerRules& rules, int64_t id,
                                          bool is_first = false) {
  const auto added = rules.text_of_added_token.find(id);
  const bool is_added = added != rules.text_of_added_token.end();
  const std::optional<std::string_view> spelling =
      is_added ? std::string_view(added->second) : rules.encoder.spelling_of(id);
  if (!spelling) return std::nullopt;
  if (rules.word_piece) {
    const std::string& prefix = rules.word_piece->prefix;
    std::string text(*spelling);
    if (!is_first) text = text.starts_with(prefix) ? text.substr(prefix.size()) : ' ' + text;
    return rules.tidies_spaces ? with_tidy_spaces(text) : text;
  }
  if (rules.is_byte_level) return is_added ? added->second : bytes_spelled_by(*spelling);
  const std::optional<char> byte = fallback_byte(*spelling);
  if (byte && rules.decodes_byte_tokens) return std::string(1, *byte);
  return replaced(*spelling, kSpaceMark, " ");
}

/// Some of a tokenizer's faults show only when a text needs the broken part.
void add_ids(const TokenizerRules& rules, std::string_view text, std::vector<int64_t>& ids,
             std::vector<Origin> origins = {}) {
  try {
    Encoding(rules, ids, std::move(origins)).add_text(text);
  } catch (const Error& fault) {
    throw file_error(rules.file, fault.message());
  }
}

TokenizerRules read_rules(const std::filesystem::path& model) {
  const bool is_gguf = names_gguf(model);
  std::filesystem::path file = is_gguf ? model : model / "tokenizer.json";
  if (!exists(file) && exists(model / "vocab.txt")) file = model / "vocab.txt";
  TokenizerRules rules = is_gguf ? read_gguf_tokenizer(GgufFile(file)) : read_tokenizer_file(file);
  rules.file = file;
  return rules;
}

}  // namespace

std::string TokenizerRules::normalize(std::string_view text) const {
  // NFKD makes a character 11 times as long at worst. A few Replace stages could fill the memory.
  constexpr size_t kMostGrowth = 256;
  std::string normal(text);
  for (const Normalizer& normalizer : normalizers) {
    normal = normalizer(normal);
    if (normal.size() <= kMostGrowth * text.size()) continue;
    throw Error(fmt::format("the normalizers make a text over {} times as long", kMostGrowth));
  }
  return normal;
}

Tokenizer::Tokenizer(const std::filesystem::path& model)
    : rules_(std::make_shared<TokenizerRules>(read_rules(model))) {}

std::vector<int64_t> Tokenizer::encode(std::string_view text) const {
  require_utf8(text);
  std::vector<int64_t> ids = rules_->frame_start;
  add_ids(*rules_, text, ids);
  ids.insert(ids.end(), rules_->frame_end.begin(), rules_->frame_end.end());
  return ids;
}

std::vector<int64_t> Tokenizer::encode_prompt(std::string_view text) const {
  std::vector<int64_t> ids = encode(text);
  const std::vector<int64_t>& start = rules_->frame_start;
  const auto text_begins = ids.begin() + std::ssize(start);
  const bool has_room = ids.size() >= 2 * start.size() + rules_->frame_end.size();
  if (has_room && std::equal(start.begin(), start.end(), text_begins)) {
    ids.erase(ids.begin(), text_begins);
  }
  return ids;
}

void Tokenizer::truncate(std::vector<int64_t>& ids, int64_t most) const {
  const int64_t after = std::ssize(rules_->frame_end);
  if (most <= std::ssize(rules_->frame_start) + after) {
    throw Error(fmt::format("a length of {} tokens leaves no room for a text", most));
  }
  if (std::ssize(ids) > most) ids.erase(ids.begin() + most - after, ids.end() - after);
}

Tokenizer Tokenizer::lowercasing() const {
  auto rules = std::make_shared<TokenizerRules>(*rules_);
  rules->normalizers.insert(rules->normalizers.begin(), lowercased);
  for (AddedToken& token : rules->added_tokens) {
    if (token.normal_text) token.normal_text = rules->normalize(token.text);
  }
  Tokenizer result = *this;
  result.rules_ = std::move(rules);
  return result;
}

std::vector<int64_t> Tokenizer::encode_passages(std::span<const Passage> passages) const {
  std::string text;
  std::vector<Origin> origins;
  for (const Passage& passage : passages) {
    require_utf8(passage.text);
    text += passage.text;
    origins.resize(text.size(), passage.origin);
  }
  std::vector<int64_t> ids;
  add_ids(*rules_, text, ids, std::move(origins));
  return ids;
}

std::optional<int64_t> Tokenizer::control_token_at(std::string_view text) const {
  const AddedToken* longest = nullptr;
  for (const AddedToken& token : rules_->added_tokens) {
    if (token.text.empty() || !text.starts_with(token.text)) continue;
    if (origin_needed(token) != Origin::Template) continue;
    if (longest == nullptr || token.text.size() > longest->text.size()) longest = &token;
  }
  return longest == nullptr ? std::nullopt : std::optional(longest->id);
}

Origin Tokenizer::origin_needed_by(int64_t id) const {
  if (!rules_->text_of_added_token.contains(id)) return Origin::User;
  const auto token = std::ranges::find(rules_->added_tokens, id, &AddedToken::id);
  return token == rules_->added_tokens.end() ? Origin::User : origin_needed(*token);
}

std::string Tokenizer::decode(std::span<const int64_t> ids) const {
  std::string pending;
  std::string text;
  for (const int64_t& id : ids) {
    const bool is_first = &id == ids.data();
    const std::optional<std::string> bytes = bytes_of_token(*rules_, id, is_first);
    if (!bytes) throw Error(fmt::format("the tokenizer has no token with the id {}", id));
    pending += *bytes;
    text += take_whole_characters(pending);
    if (is_first && rules_->stripping == Stripping::SpacesOfFirstToken) std::erase(text, ' ');
  }
  if (rules_->stripping == Stripping::OneSpace && text.starts_with(' ')) text.erase(0, 1);
  return pending.empty() ? text : text + "\uFFFD";
}

std::string Tokenizer::bytes_of(int64_t id) const {
  return bytes_of_token(*rules_, id).value_or("");
}

std::string TextStream::push(int64_t id) {
  pending_ += tokenizer_.bytes_of(id);
  return take_whole_characters(pending_);
}

std::string TextStream::finish() { return std::exchange(pending_, "").empty() ? "" : "\uFFFD"; }

}  // namespace logos
