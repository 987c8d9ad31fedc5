#include "runtime/text/jinja/lexer.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "ir/unicode.h"
#include "runtime/text/jinja/builtins.h"

namespace logos::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";

/// Every line ends in \n, but for the last.
std::string with_plain_newlines(std::string_view source) {
  std::string text;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) text += source[at] == '\r' ? '\n' : source[at];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

std::string_view after_space(std::string_view text) { return stripped(text, Ends::Left); }

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Takes the end of a tag or a comment, with the white space that goes with it.
bool take_tag_end(std::string_view& text, const std::string& end) {
  if (take(text, "-" + end)) {
    text = after_space(text);
  } else if (take(text, end)) {
    take(text, "\n");
  } else {
    return take(text, "+" + end);
  }
  return true;
}

/// What follows `{%`, a sign and `word`, if `text` starts with those.
std::optional<std::string_view> after_word(std::string_view text, std::string_view word) {
  if (!take(text, "{%-") && !take(text, "{%+") && !take(text, "{%")) return std::nullopt;
  text = after_space(text);
  return take(text, word) ? std::optional(after_space(text)) : std::nullopt;
}

/// The end of the digits that start at `at`, which may have single underscores between them.
size_t end_of_digits(std::string_view text, size_t at, std::string_view digits = kDigits) {
  const auto is_digit = [&](size_t place) {
    return place < text.size() && digits.find(text[place]) != kNowhere;
  };
  if (!is_digit(at)) return at;
  while (is_digit(at) || (text.substr(at).starts_with('_') && is_digit(at + 1))) ++at;
  return at;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Token> tokens() && {
    while (!rest_.empty()) {
      size_t start = 0;
      while (start < rest_.size() && !is_among(rest_.substr(start, 2), "{{ {% {#")) ++start;
      read_data(start);
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (!rest_.empty() && !read_raw()) {
        read_tag();
      }
    }
    add(TokenKind::End, "");
    return std::move(tokens_);
  }

 private:
  size_t offset() const { return source_.size() - rest_.size(); }

  int line() {
    line_ += static_cast<int>(std::count(source_.data() + counted_, rest_.data(), '\n'));
    counted_ = offset();
    return line_;
  }

  void add(TokenKind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line()});
  }

  void take_token(TokenKind kind, size_t size) {
    add(kind, rest_.substr(0, size));
    rest_.remove_prefix(size);
  }

  void read_data(size_t size) {
    std::string_view data = rest_.substr(0, size);
    const std::string_view tag = rest_.substr(size, 3);
    if (tag.ends_with('-')) {
      data = stripped(data, Ends::Right);
    } else if (!tag.empty() && !tag.ends_with('+') && !tag.starts_with("{{")) {
      const size_t line_start = data.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || offset() == 0 || source_[offset() - 1] == '\n';
      if (starts_line && after_space(data.substr(line_start)).empty()) {
        data = data.substr(0, line_start);
      }
    }
    if (!data.empty()) add(TokenKind::Data, data);
    rest_.remove_prefix(size);
  }

  void skip_opening() {
    rest_.remove_prefix(2);
    if (!take(rest_, "-")) take(rest_, "+");
  }

  void skip_comment() {
    const int first_line = line();
    skip_opening();
    // Jinja lets a comment open at the very end.
    if (rest_.empty()) return;
    for (; !take_tag_end(rest_, "#}"); rest_.remove_prefix(1)) {
      if (rest_.empty()) throw Fault("a comment is not closed", first_line);
    }
  }

  bool read_raw() {
    std::optional<std::string_view> after = after_word(rest_, "raw");
    if (!after) return false;
    if (take(*after, "-%}")) {
      after = after_space(*after);
    } else if (!take(*after, "%}")) {
      return false;
    }
    rest_ = *after;
    for (size_t at = 0; at < rest_.size(); ++at) {
      after = after_word(rest_.substr(at), "endraw");
      if (!after || !take_tag_end(*after, "%}")) continue;
      read_data(at);
      rest_ = *after;
      return true;
    }
    throw Fault("`raw` has no `endraw`", line());
  }

  bool take_end(bool is_print) {
    if (!is_print) return take_tag_end(rest_, "%}");
    if (!take(rest_, "-}}")) return take(rest_, "}}");
    rest_ = after_space(rest_);
    return true;
  }

  void read_tag() {
    const bool is_print = rest_.starts_with("{{");
    const int first_line = line();
    add(is_print ? TokenKind::PrintStart : TokenKind::TagStart, rest_.substr(0, 2));
    skip_opening();
    // Within brackets, `}}` closes two dicts and not the tag.
    for (int open = 0;;) {
      rest_ = after_space(rest_);
      const int last_line = line();
      if (rest_.empty()) throw Fault("a tag is not closed", first_line);
      if (open <= 0 && take_end(is_print)) {
        const TokenKind kind = is_print ? TokenKind::PrintEnd : TokenKind::TagEnd;
        return tokens_.push_back({kind, is_print ? "}}" : "%}", last_line});
      }
      open += is_among(rest_.substr(0, 1), "( [ {") - is_among(rest_.substr(0, 1), ") ] }");
      read_token();
    }
  }

  void read_token() {
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    if (kDigits.find(rest_[0]) != kNowhere) return read_number();
    size_t size = 0;
    while (size < rest_.size()) {
      const auto [code_point, bytes] = unicode::first_character(rest_.substr(size));
      if (code_point != '_' && !is_alphabetic(code_point) && !is_decimal(code_point)) break;
      size += bytes;
    }
    if (size > 0) return take_token(TokenKind::Name, size);
    for (const size_t length : {2, 1}) {
      const std::string_view symbol = rest_.substr(0, length);
      if (is_among(symbol, "// ** == != <= >= + - / * % ~ [ ] ( ) { } < > = . : | ,")) {
        return take_token(TokenKind::Symbol, symbol.size());
      }
    }
    const std::string_view letter = rest_.substr(0, unicode::first_character(rest_).bytes);
    throw Fault(fmt::format("a tag has the unexpected character {:?}", letter), line());
  }

  void read_number() {
    const size_t whole = end_of_digits(rest_, 0);
    size_t end = whole;
    // In `a.0.1`, both are indices.
    if (source_[offset() - 1] != '.') {
      const auto take_digits_after = [&](std::string_view marks) {
        for (const size_t size : {2, 1}) {
          const size_t start = end + size;
          if (start > rest_.size() || !is_among(rest_.substr(end, size), marks)) continue;
          if (end_of_digits(rest_, start) > start) return void(end = end_of_digits(rest_, start));
        }
      };
      take_digits_after(".");
      take_digits_after("e E e+ E+ e- E-");
    }
    const bool is_float = end > whole;
    if (!is_float && is_among(rest_.substr(0, 2), "0x 0X 0o 0O 0b 0B")) {
      throw unsupported("integers that are not decimal", line());
    }
    if (!is_float && rest_[0] == '0') end = end_of_digits(rest_, 0, "0");
    take_token(is_float ? TokenKind::Float : TokenKind::Integer, end);
    std::erase(tokens_.back().text, '_');
  }

  char32_t take_code(size_t most, int base) {
    uint32_t code = 0;
    const std::string_view digits = rest_.substr(0, most);
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const size_t count = end - digits.data();
    if ((base == 16 && count < most) || code > 0x10FFFF) {
      throw Fault("a string has a broken escape", line());
    }
    if (code >= 0xD800 && code <= 0xDFFF) throw unsupported("surrogates in a string", line());
    rest_.remove_prefix(count);
    return code;
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const auto [letter, bytes] = unicode::first_character(rest_);
    if (letter >= '0' && letter <= '7') return unicode::append(text, take_code(3, 8));
    rest_.remove_prefix(bytes);
    if (letter == 'N') throw unsupported("the escape \\N", line());
    if (letter == 'x' || letter == 'u' || letter == 'U') {
      unicode::append(text, take_code(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16));
    } else if (letter >= 0x80) {
      throw unsupported("a backslash before a character beyond ASCII", line());
    } else if (const size_t known = kLetters.find(static_cast<char>(letter)); known != kNowhere) {
      text += kMeanings[known];
    } else if (letter != '\n') {
      text += {'\\', static_cast<char>(letter)};
    }
  }

  void read_string() {
    Token token{TokenKind::String, "", line()};
    const std::string_view quote = rest_.substr(0, 1);
    for (rest_.remove_prefix(1); !take(rest_, quote);) {
      if (rest_.size() < 2) throw Fault("a string is not closed", token.line);
      if (take(rest_, "\\")) {
        read_escape(token.text);
      } else {
        token.text += rest_[0];
        rest_.remove_prefix(1);
      }
    }
    tokens_.push_back(std::move(token));
  }

  std::string_view source_;
  std::string_view rest_;
  size_t counted_ = 0;  ///< How far `line_` has been counted.
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokens_of(std::string_view source) {
  return Lexer(with_plain_newlines(source)).tokens();
}

}  // namespace logos::jinja
