// Unicode's characters: as UTF-8 spells them, as people type them and as a terminal shows them.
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

/// `text` is not empty. A byte that starts no character of UTF-8 is an invalid `kReplacement`.
Character first_character(std::string_view text);

void append(std::string& text, char32_t code_point);

/// With `kReplacement` for each byte that is not UTF-8.
std::string repaired(std::string_view bytes);

/// In code points, which `first` counts from 0. A slice stops at the text's end.
int64_t length(std::string_view text);
std::string_view slice(std::string_view text, int64_t first, int64_t count);

/// In a terminal's cells: 0 for an accent or a control character, 2 for a wide one.
int width(char32_t code_point);

bool is_control(char32_t code_point);

/// Unicode's White_Space property.
bool is_space(char32_t code_point);

/// Undoes a word processor: its spaces, dashes and apostrophes become ASCII's, one for one.
char32_t plain(char32_t code_point);
std::string plain(std::string_view text);

enum class NormalForm : uint8_t { Nfc, Nfd, Nfkc, Nfkd };

/// It is an Error if `text` is not UTF-8.
std::string normalized(std::string_view text, NormalForm form);

/// A name as programs hold it, which is the same however its accents were typed.
std::string canonical_name(std::string_view bytes);

}  // namespace logos::unicode
