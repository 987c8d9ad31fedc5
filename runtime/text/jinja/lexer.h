// Cuts a template into tokens, with Jinja's `trim_blocks` and `lstrip_blocks`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace logos::jinja {

enum class TokenKind : uint8_t {
  Data,  ///< The text between tags.
  PrintStart,
  PrintEnd,
  TagStart,
  TagEnd,
  Name,
  String,
  Integer,
  Float,
  Symbol,
  End,
};

struct Token {
  TokenKind kind;
  std::string text;  ///< A string's escapes are decoded, and a number has no underscores.
  int line;
};

/// `source` is UTF-8. The last token is End.
std::vector<Token> tokens_of(std::string_view source);

}  // namespace logos::jinja
