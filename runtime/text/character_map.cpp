#include "runtime/text/character_map.h"

#include <utf8proc.h>

#include <cstring>

#include "ir/diagnostic.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

Error damaged() { return Error("the precompiled_charsmap is damaged"); }

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  size_t bits = 0;
  int count = 0;
  for (const char letter : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t digit = kDigits.find(letter);
    if (digit == std::string_view::npos) throw damaged();
    bits = bits << 6 | digit;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

// The fields of a unit of the trie.
constexpr uint32_t kIsValue = 1U << 31;
uint32_t label_of(uint32_t unit) { return unit & (kIsValue | 0xFF); }
bool ends_key(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t offset_of(uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); }

/// The first character, with the marks and joined characters that a reader sees as part of it.
std::string_view first_grapheme(std::string_view text) {
  unicode::Character last = unicode::first_character(text);
  size_t size = last.bytes;
  int32_t state = 0;
  while (size < text.size()) {
    const unicode::Character next = unicode::first_character(text.substr(size));
    if (utf8proc_grapheme_break_stateful(static_cast<int32_t>(last.code_point),
                                         static_cast<int32_t>(next.code_point), &state)) {
      break;
    }
    size += next.bytes;
    last = next;
  }
  return text.substr(0, size);
}

}  // namespace

CharacterMap::CharacterMap(std::string_view base64) {
  const std::string bytes = from_base64(base64);
  uint32_t size = 0;
  if (bytes.size() < sizeof size) throw damaged();
  std::memcpy(&size, bytes.data(), sizeof size);
  if (size == 0 || size % sizeof(uint32_t) != 0 || size > bytes.size() - sizeof size) {
    throw damaged();
  }
  trie_.resize(size / sizeof(uint32_t));
  std::memcpy(trie_.data(), bytes.data() + sizeof size, size);
  replacements_ = bytes.substr(sizeof size + size);
  if (first_invalid_byte(replacements_)) throw damaged();
}

/// That of the shortest key that `text` starts with.
std::optional<std::string_view> CharacterMap::replacement_of(std::string_view text) const {
  size_t node = offset_of(trie_[0]);
  for (const uint8_t byte : text) {
    node ^= byte;
    if (byte == 0 || node >= trie_.size() || label_of(trie_[node]) != byte) break;
    const uint32_t unit = trie_[node];
    node ^= offset_of(unit);
    if (!ends_key(unit)) continue;
    if (node >= trie_.size()) throw damaged();
    const size_t start = trie_[node] & ~kIsValue;
    if (start >= replacements_.size() || !starts_code_point(replacements_[start])) throw damaged();
    return replacements_.c_str() + start;
  }
  return std::nullopt;
}

/// SentencePiece itself replaces the longest key. The `tokenizers` library replaces a whole short
/// grapheme for a key that only starts it, and models are run with that.
std::string CharacterMap::operator()(std::string_view text) const {
  constexpr size_t kLongestWhole = 5;
  std::string normal;
  while (!text.empty()) {
    const std::string_view grapheme = first_grapheme(text);
    text.remove_prefix(grapheme.size());
    if (const auto whole =
            grapheme.size() <= kLongestWhole ? replacement_of(grapheme) : std::nullopt) {
      normal += *whole;
      continue;
    }
    for (const std::string_view character : characters_of(grapheme)) {
      normal += replacement_of(character).value_or(character);
    }
  }
  return normal;
}

}  // namespace logos
