// Unicode text: UTF-8 decoding, normalization, and the widths of characters in a terminal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace logos::unicode {

inline constexpr char32_t kReplacement = 0xFFFD;

struct Character {
  char32_t code_point;
  size_t bytes;

  bool is_valid() const { return code_point != kReplacement || bytes > 1; }
};

/// `text` must not be empty. A byte that is not valid UTF-8 gives an invalid `kReplacement`.
Character first_character(std::string_view text);

void append(std::string& text, char32_t code_point);

/// Replaces each byte that is not valid UTF-8 by `kReplacement`.
std::string repaired(std::string_view bytes);

/// These count code points, with `first` from 0. A slice stops at the end of the text.
int64_t length(std::string_view text);
std::string_view slice(std::string_view text, int64_t first, int64_t count);

/// The width in terminal cells: 0 for a combining accent or a control character, 2 for a wide one.
int width(char32_t code_point);

bool is_control(char32_t code_point);

/// Unicode's White_Space property.
bool is_space(char32_t code_point);

/// Replaces typographic spaces, dashes and apostrophes by ASCII's, one character for one.
char32_t plain(char32_t code_point);
std::string plain(std::string_view text);

enum class NormalForm : uint8_t { Nfc, Nfd, Nfkc, Nfkd };

/// It is an Error if `text` is not UTF-8.
std::string normalized(std::string_view text, NormalForm form);

/// Normalizes a name, so that it compares equal however its accents were typed.
std::string canonical_name(std::string_view bytes);

}  // namespace logos::unicode
