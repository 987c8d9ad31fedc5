#include "runtime/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "ir/diagnostic.h"
#include "runtime/gguf_tokenizer.h"
#include "runtime/tokenizer_file.h"

namespace logos {
namespace {

/// Takes a text through the stages, from added tokens down to the bytes of a word.
class Encoding {
 public:
  Encoding(const TokenizerRules& rules, std::vector<int64_t>& ids) : rules_(rules), ids_(ids) {
    for (const AddedToken& token : rules.added_tokens) {
      added_by_first_byte_[static_cast<uint8_t>(token.text[0])].push_back(&token);
    }
  }

  void add_text(std::string_view text) {
    around_added_tokens(text, false, [&](std::string_view stretch) {
      std::string normal(stretch);
      for (const NormalForm form : rules_.normal_forms) normal = normalized(normal, form);
      around_added_tokens(normal, true, [&](std::string_view plain) { add_plain_text(plain); });
    });
  }

 private:
  const AddedToken* longest_added_token(std::string_view text, bool is_normalized) const {
    const AddedToken* longest = nullptr;
    for (const AddedToken* token : added_by_first_byte_[static_cast<uint8_t>(text[0])]) {
      if (token->after_normalizing != is_normalized || !text.starts_with(token->text)) continue;
      if (longest == nullptr || token->text.size() > longest->text.size()) longest = token;
    }
    return longest;
  }

  /// Adds the added tokens in `text`, and gives each stretch between them to `add_stretch`.
  void around_added_tokens(std::string_view text, bool is_normalized,
                           const std::function<void(std::string_view)>& add_stretch) {
    for (size_t at = 0; at < text.size();) {
      const AddedToken* token = longest_added_token(text.substr(at), is_normalized);
      if (token == nullptr) {
        ++at;
        continue;
      }
      std::string_view before = text.substr(0, at);
      if (token->takes_space_before) before = without_trailing_space(before);
      if (!before.empty()) add_stretch(before);
      ids_.push_back(token->id);
      text.remove_prefix(at + token->text.size());
      if (token->takes_space_after) text = without_leading_space(text);
      at = 0;
    }
    if (!text.empty()) add_stretch(text);
  }

  void add_plain_text(std::string_view text) {
    std::vector<std::string_view> pieces{text};
    for (const WordSplit& split : rules_.splits) {
      std::vector<std::string_view> smaller;
      for (const std::string_view piece : pieces) {
        split.pattern.split(piece, split.keeps_gaps, smaller);
      }
      pieces = std::move(smaller);
    }
    for (const std::string_view piece : pieces) {
      const bool needs_space = rules_.adds_prefix_space && !piece.starts_with(' ');
      add_piece((needs_space ? " " : "") + std::string(piece));
    }
  }

  void add_piece(std::string_view piece) {
    if (!rules_.last_split) return add_word(piece);
    std::vector<std::string_view> words;
    rules_.last_split->split(piece, true, words);
    for (const std::string_view word : words) add_word(word);
  }

  void add_word(std::string_view word) {
    if (rules_.takes_whole_words) {
      if (const auto whole = rules_.encoder.whole_word(word)) return ids_.push_back(*whole);
    }
    rules_.encoder.encode(word, ids_);
  }

  const TokenizerRules& rules_;
  std::vector<int64_t>& ids_;
  std::array<std::vector<const AddedToken*>, 256> added_by_first_byte_;
};

std::optional<std::string> bytes_of_token(const TokenizerRules& rules, int64_t id) {
  const auto added = rules.text_of_added_token.find(id);
  return added == rules.text_of_added_token.end() ? rules.encoder.bytes_of(id) : added->second;
}

TokenizerRules read_rules(const std::filesystem::path& model) {
  if (names_gguf(model)) return read_gguf_tokenizer(GgufFile(model));
  return read_tokenizer_file(model / "tokenizer.json");
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& model)
    : rules_(std::make_shared<TokenizerRules>(read_rules(model))) {}

std::vector<int64_t> Tokenizer::encode(std::string_view text, Framing framing) const {
  if (const std::optional<size_t> invalid = first_invalid_byte(text)) {
    throw Error(fmt::format("the text is not UTF-8, from byte {}", *invalid + 1));
  }
  const bool is_framed = framing == Framing::Framed;
  std::vector<int64_t> ids;
  if (is_framed) ids = rules_->frame_start;
  Encoding(*rules_, ids).add_text(text);
  if (is_framed) ids.insert(ids.end(), rules_->frame_end.begin(), rules_->frame_end.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const int64_t> ids) const {
  TextStream stream(*this);
  std::string text;
  for (const int64_t id : ids) {
    if (!bytes_of_token(*rules_, id)) {
      throw Error(fmt::format("the tokenizer has no token with the id {}", id));
    }
    text += stream.push(id);
  }
  return text + stream.finish();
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
