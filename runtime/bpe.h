// A byte-level vocabulary and its merges, and the encoding of one word with them.
//
// They are read at every launch, and a prompt needs few of them. So they are kept as the texts that
// files hold, and nothing is worked out until a word needs it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace logos {

/// Texts, numbered as they are added. Far smaller than a map, whose cache misses would be most of
/// the time that loading takes.
class TextList {
 public:
  explicit TextList(size_t capacity = 0);

  /// No more often than the capacity. Of equal texts, the last is found.
  void add(std::string_view text);

  std::string_view operator[](int32_t number) const;
  std::optional<int32_t> find(std::string_view text) const;

 private:
  size_t slot_of(std::string_view text) const;

  std::string letters_;
  std::vector<size_t> starts_{0};
  std::vector<int32_t> slots_;  ///< A hash table of numbers, at most half full.
};

/// A token is spelled as in files, with a visible character for each byte.
class BytePairEncoder {
 public:
  BytePairEncoder() = default;
  BytePairEncoder(size_t tokens, size_t merges) : tokens_(tokens), merges_(merges) {}

  /// In the order of their ids.
  void add_token(std::string_view spelling, int32_t id);

  /// "left right". Merges that are added earlier apply first.
  void add_merge(std::string_view pair) { merges_.add(pair); }

  bool has_token(std::string_view spelling) const { return tokens_.find(spelling).has_value(); }
  bool has_every_byte() const;
  std::optional<std::string> bytes_of(int64_t id) const;

  /// The token that is this whole word, whatever the merges would make of it.
  std::optional<int32_t> whole_word(std::string_view word) const;

  /// Appends the word's tokens to `ids`, in n log n time. A byte that has no token is left out. A
  /// merge that leads to no token is an Error.
  void encode(std::string_view word, std::vector<int64_t>& ids) const;

 private:
  /// Within this class a token is its number in `tokens_`.
  std::optional<int32_t> rank_of(int32_t left, int32_t right) const;
  int32_t merged(int32_t left, int32_t right) const;

  TextList tokens_;
  std::vector<int32_t> ids_;
  TextList merges_;
};

}  // namespace logos
