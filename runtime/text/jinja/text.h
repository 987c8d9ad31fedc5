// A template's strings: UTF-8 in which every byte knows who wrote it, with Python's operations.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/text/jinja/limits.h"
#include "runtime/text/origin.h"

namespace logos::jinja {

class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::Template) { append(bytes, origin); }

  std::string_view view() const { return {bytes_.data(), bytes_.size()}; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  Origin origin_at(size_t offset) const { return origins_[offset]; }

  void append(std::string_view bytes, Origin origin = Origin::Template);
  void append(char32_t code_point, Origin origin);

  /// Here and below, offsets count bytes, and an `end` past the text stands for its end.
  void append(const Text& other, size_t start = 0, size_t end = std::string_view::npos);
  Text part(size_t start, size_t end = std::string_view::npos) const;

  std::vector<Passage> passages() const;

 private:
  MeteredVector<char> bytes_;
  MeteredVector<Origin> origins_;
};

using Texts = MeteredVector<Text>;

struct Letter {
  char32_t code_point;
  uint32_t start;
  uint32_t end;
};

MeteredVector<Letter> letters_of(std::string_view text);

/// These are Python's `isspace`, `isprintable`, `isalpha` and `isdecimal`.
bool is_space(char32_t code_point);
bool is_printable(char32_t code_point);
bool is_alphabetic(char32_t code_point);
bool is_decimal(char32_t code_point);

bool is_lower(std::string_view text);
bool is_upper(std::string_view text);

/// The first place at or after `from` where `part` starts, or the last that ends by `end`.
std::optional<size_t> find(std::string_view text, std::string_view part, size_t from = 0);
std::optional<size_t> find_last(std::string_view text, std::string_view part, size_t end);

enum class Ends : uint8_t { Left, Right, Both };

/// Without `letters`, takes off white space.
std::string_view stripped(std::string_view text, Ends ends,
                          std::optional<std::string_view> letters = {});
Text stripped(const Text& text, Ends ends, std::optional<std::string_view> letters = {});

/// Without a `separator`, splits at white space. A negative `most` is no limit.
Texts split(const Text& text, std::optional<std::string_view> separator, int64_t most,
            bool from_right);
Texts split_lines(const Text& text, bool keeps_ends);
Text replace(const Text& text, std::string_view from, const Text& to, int64_t most);
Text repeat(const Text& text, int64_t times);

enum class Casing : uint8_t { Lower, Upper, Capitalized, Title };
Text with_casing(const Text& text, Casing casing);

Text html_escaped(const Text& text);

}  // namespace logos::jinja
