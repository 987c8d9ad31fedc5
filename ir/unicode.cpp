#include "ir/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "ir/diagnostic.h"

namespace logos::unicode {
namespace {

constexpr char32_t kEndOfAscii = 0x80;

const uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](uint8_t byte) { return byte < kEndOfAscii; });
}

utf8proc_category_t category(char32_t code_point) {
  return utf8proc_category(static_cast<int32_t>(code_point));
}

std::string mapped(std::string_view text, char32_t (*map)(char32_t)) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const Character character = first_character(text);
    append(result, map(character.code_point));
    text.remove_prefix(character.bytes);
  }
  return result;
}

size_t offset_of(std::string_view text, int64_t index) {
  size_t offset = 0;
  while (offset < text.size() && !(starts_code_point(text[offset]) && index-- <= 0)) ++offset;
  return offset;
}

}  // namespace

Character first_character(std::string_view text) {
  int32_t code_point = 0;
  const auto bytes = utf8proc_iterate(unsigned_bytes(text), std::ssize(text), &code_point);
  if (bytes <= 0) return {kReplacement, 1};
  return {static_cast<char32_t>(code_point), static_cast<size_t>(bytes)};
}

void append(std::string& text, char32_t code_point) {
  std::array<uint8_t, 4> bytes{};
  const auto count = utf8proc_encode_char(static_cast<int32_t>(code_point), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), count);
}

std::string repaired(std::string_view bytes) {
  return is_ascii(bytes) ? std::string(bytes) : mapped(bytes, [](char32_t same) { return same; });
}

int64_t length(std::string_view text) { return std::ranges::count_if(text, starts_code_point); }

std::string_view slice(std::string_view text, int64_t first, int64_t count) {
  text.remove_prefix(offset_of(text, first));
  return text.substr(0, offset_of(text, count));
}

int width(char32_t code_point) { return utf8proc_charwidth(static_cast<int32_t>(code_point)); }

bool is_control(char32_t code_point) { return category(code_point) == UTF8PROC_CATEGORY_CC; }

bool is_space(char32_t code_point) {
  const utf8proc_category_t kind = category(code_point);
  return (code_point >= '\t' && code_point <= '\r') || code_point == U'\x85' ||
         kind == UTF8PROC_CATEGORY_ZS || kind == UTF8PROC_CATEGORY_ZL ||
         kind == UTF8PROC_CATEGORY_ZP;
}

char32_t plain(char32_t code_point) {
  if (code_point == '\f' || code_point == '\v') return ' ';
  if (code_point < kEndOfAscii) return code_point;
  constexpr std::u32string_view kInvisibleSpaces = U"\u200B\u2060\uFEFF";
  constexpr std::u32string_view kDashes = U"\u2010\u2011\u2012\u2013\u2014\u2015\u2212";
  const auto is_among = [&](std::u32string_view marks) {
    return marks.find(code_point) != std::u32string_view::npos;
  };
  if (category(code_point) == UTF8PROC_CATEGORY_ZS || is_among(kInvisibleSpaces)) return ' ';
  if (is_among(kDashes)) return '-';
  return is_among(U"‘’") ? U'\'' : code_point;
}

std::string plain(std::string_view text) { return mapped(text, plain); }

std::string normalized(std::string_view text, NormalForm form) {
  using enum NormalForm;
  if (is_ascii(text)) return std::string(text);
  const int options = UTF8PROC_STABLE |
                      (form == Nfc || form == Nfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
                      (form == Nfkc || form == Nfkd ? UTF8PROC_COMPAT : 0);
  uint8_t* result = nullptr;
  const auto size = utf8proc_map(unsigned_bytes(text), std::ssize(text), &result,
                                 static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, std::free);
  if (size < 0) throw Error(std::string("cannot normalize the text: ") + utf8proc_errmsg(size));
  return {result, result + size};
}

std::string canonical_name(std::string_view bytes) {
  return normalized(repaired(bytes), NormalForm::Nfc);
}

}  // namespace logos::unicode
