// A vocabulary and its merges, and the encoding of one word with them.
//
// They are read at every launch, and a prompt needs few of them. So they are kept as the texts that
// files hold, and nothing is worked out until a word needs it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace logos {

/// A set of strings, numbered in the order in which they are added. It is far smaller than a map,
/// whose cache misses would take most of the loading time.
class TextList {
 public:
  explicit TextList(size_t capacity = 0);

  /// The capacity must not be exceeded. If a string is added twice, `find` gives the later one.
  void add(std::string_view text);

  std::string_view operator[](int32_t number) const;
  std::optional<int32_t> find(std::string_view text) const;

 private:
  size_t slot_of(std::string_view text) const;

  std::string letters_;
  std::vector<size_t> starts_{0};
  std::vector<int32_t> slots_;  ///< A hash table of numbers, at most half full.
};

/// A byte-level vocabulary has a visible character for each byte. A token that is not spelled in
/// those stands for itself.
std::string byte_level_spelling(std::string_view bytes);
std::string bytes_spelled_by(std::string_view token);

/// The byte that a token such as <0x0A> stands for.
std::optional<char> fallback_byte(std::string_view token);

/// What happens to a character that is not in the vocabulary. It becomes byte tokens if it can, or
/// else the unknown token. With neither, it is dropped.
struct Fallback {
  bool to_bytes = false;
  std::optional<std::string> unknown{};
  bool fuses_unknown = false;  ///< One token for a run of characters.
};

/// Tokens and words are spelled as in files, and no word holds a space.
class BytePairEncoder {
 public:
  BytePairEncoder() = default;
  BytePairEncoder(size_t tokens, size_t merges, Fallback fallback)
      : tokens_(tokens), merges_(merges), fallback_(std::move(fallback)) {}

  /// Tokens must be added in the order of their ids. A SentencePiece vocabulary has scores in place
  /// of merges: two neighbours merge if they spell a token with a score, the highest score first.
  void add_token(std::string_view spelling, int32_t id, std::optional<float> score = std::nullopt);

  /// "left right". Merges that are added earlier apply first.
  void add_merge(std::string_view pair) { merges_.add(pair); }

  std::optional<int32_t> id_of(std::string_view spelling) const;
  std::optional<std::string_view> spelling_of(int64_t id) const;
  bool is_unknown(int64_t id) const { return fallback_.unknown && id_of(*fallback_.unknown) == id; }

  /// Appends the word's tokens to `ids`, in n log n time. A merge that leads to no token is an
  /// Error.
  void encode(std::string_view word, std::vector<int64_t>& ids) const;

 private:
  /// Within this class a token is its number in `tokens_`.
  std::vector<int32_t> unmerged(std::string_view word) const;
  bool add_bytes(std::string_view character, std::vector<int32_t>& tokens) const;
  std::optional<double> rank_of(int32_t left, int32_t right) const;
  int32_t merged(int32_t left, int32_t right) const;

  TextList tokens_;
  std::vector<int32_t> ids_;
  std::vector<std::optional<float>> scores_;  ///< Only as far as the last token that has one.
  TextList merges_;
  Fallback fallback_;
};

}  // namespace logos
