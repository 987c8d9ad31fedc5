// BPE, WordPiece or Unigram, as a tokenizer.json or a GGUF file describes it.
// Token ids count from 0.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/origin.h"

namespace logos {

struct TokenizerRules;

class Tokenizer {
 public:
  /// `model` is a folder or a GGUF file. Any part that it cannot honour is refused by name.
  explicit Tokenizer(const std::filesystem::path& model);

  /// Added and special tokens are recognised in `text`, which must be UTF-8. The text gets the
  /// tokens that the tokenizer puts around every text, such as Llama 3's start token.
  std::vector<int64_t> encode(std::string_view text) const;

  /// The same for a text that a model is to read: one that spells the start token gets no second.
  std::vector<int64_t> encode_prompt(std::string_view text) const;

  /// Shortens what `encode` gave to `most` ids, and keeps those that go around every text. It is an
  /// Error if they leave room for no other.
  void truncate(std::vector<int64_t>& ids, int64_t most) const;

  /// One that first puts a text in lower case.
  Tokenizer lowercasing() const;

  /// The passages as one text with no tokens around it, since a chat spells out its own.
  std::vector<int64_t> encode_passages(std::span<const Passage> passages) const;

  /// The control token with which `text` starts, such as the one that ends a turn.
  std::optional<int64_t> control_token_at(std::string_view text) const;

  /// Who must have written a passage for it to spell this token.
  Origin origin_needed_by(int64_t id) const;

  /// A whole text. Special tokens are spelled out, and bytes that are not UTF-8 become U+FFFD. An
  /// id that is no token is an Error.
  std::string decode(std::span<const int64_t> ids) const;

  /// What one token stands for, which may be part of a character. Empty if `id` is no token, as for
  /// the rows that pad a model's vocabulary.
  std::string bytes_of(int64_t id) const;

 private:
  std::shared_ptr<const TokenizerRules> rules_;
};

/// Decodes what continues a text, so a space at its start is kept. Takes a token at a time, and
/// never splits a character.
class TextStream {
 public:
  explicit TextStream(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  /// The text that `id` completes, which may be none yet.
  std::string push(int64_t id);

  /// U+FFFD if the last character was left unfinished.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  std::string pending_;
};

}  // namespace logos
