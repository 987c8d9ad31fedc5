// UTF-8: reading, checking and normalizing it, and cutting it with a pattern.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/unicode.h"

namespace logos {

/// The offset of the first byte that is not part of a character, if there is one.
std::optional<size_t> first_invalid_byte(std::string_view bytes);

/// Throws an Error that says where `text` stops being UTF-8, if it does.
void require_utf8(std::string_view text);

/// Without its byte order mark. A file in any encoding but UTF-8 is an Error that names it.
std::string read_text_file(const std::filesystem::path& path);

/// The same for bytes that have been read already.
std::string text_in_file(std::string text, const std::filesystem::path& path);

/// Removes and gives the text at the start of `bytes`, with U+FFFD for what is not UTF-8. Only the
/// start of a character that more bytes could finish stays behind.
std::string take_whole_characters(std::string& bytes);

/// `from` must not be empty.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

/// From here on, text must be UTF-8.
std::vector<std::string_view> characters_of(std::string_view text);
std::u32string code_points(std::string_view text);
std::string utf8_of(char32_t code_point);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

using unicode::NormalForm;
using unicode::normalized;

enum class Cut : uint8_t { AroundMatches, OnlyMatches, BeforeMatches, AfterMatches };

/// A regular expression, as tokenizer.json spells them.
class Regex {
 public:
  /// It is an Error if `expression` cannot be compiled.
  explicit Regex(std::string_view expression);

  static Regex literal(std::string_view text);

  /// Appends the pieces, none of which is empty, to `pieces`.
  void split(std::string_view text, Cut cut, std::vector<std::string_view>& pieces) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace logos
