#include "runtime/text/text.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <array>

#include "runtime/system/files.h"

namespace logos {
namespace {

using unicode::first_character;
using unicode::is_space;

const uint8_t* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

/// Whether more bytes could make `bytes`, which hold no whole character, into one. Whichever range
/// the next byte must lie in holds the least or the greatest continuation byte.
bool could_be_finished(std::string_view bytes) {
  return first_character(std::string(bytes) + "\x80\x80\x80").is_valid() ||
         first_character(std::string(bytes) + "\xBF\xBF\xBF").is_valid();
}

/// PCRE2's `\s` also takes U+180E, which the engine that tokenizers are trained with does not.
std::string with_unicode_spaces(std::string_view expression) {
  std::string result;
  for (size_t at = 0; at < expression.size();) {
    const std::string_view unit = expression.substr(at, expression[at] == '\\' ? 2 : 1);
    result += unit == "\\s" ? "\\p{White_Space}" : unit == "\\S" ? "\\P{White_Space}" : unit;
    at += unit.size();
  }
  return result;
}

std::string pcre2_message(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

std::optional<size_t> first_invalid_byte(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    const bool is_ascii = static_cast<uint8_t>(bytes[at]) < 0x80;
    if (is_ascii) {
      ++at;
      continue;
    }
    const unicode::Character character = first_character(bytes.substr(at));
    if (!character.is_valid()) return at;
    at += character.bytes;
  }
  return std::nullopt;
}

void require_utf8(std::string_view text) {
  if (const std::optional<size_t> invalid = first_invalid_byte(text)) {
    throw Error(fmt::format("the text is not UTF-8, from byte {}", *invalid + 1));
  }
}

std::string read_text_file(const std::filesystem::path& path) {
  return text_in_file(read_file(path), path);
}

std::string text_in_file(std::string text, const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  if (const std::optional<size_t> invalid = first_invalid_byte(text)) {
    throw file_error(path,
                     fmt::format("is not UTF-8, from byte {}; save it as UTF-8", *invalid + 1));
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

std::string take_whole_characters(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (const std::optional<size_t> invalid = first_invalid_byte(rest)) {
    text += rest.substr(0, *invalid);
    rest.remove_prefix(*invalid);
    size_t viable = 0;
    while (viable < rest.size() && could_be_finished(rest.substr(0, viable + 1))) ++viable;
    if (viable == rest.size()) {
      bytes = std::string(rest);
      return text;
    }
    text += "\uFFFD";
    rest.remove_prefix(std::max<size_t>(viable, 1));
  }
  text += rest;
  bytes.clear();
  return text;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::vector<std::string_view> characters_of(std::string_view text) {
  std::vector<std::string_view> characters;
  while (!text.empty()) {
    characters.push_back(text.substr(0, first_character(text).bytes));
    text.remove_prefix(characters.back().size());
  }
  return characters;
}

std::u32string code_points(std::string_view text) {
  std::u32string result;
  while (!text.empty()) {
    const unicode::Character character = first_character(text);
    result += character.code_point;
    text.remove_prefix(character.bytes);
  }
  return result;
}

std::string utf8_of(char32_t code_point) {
  std::string text;
  unicode::append(text, code_point);
  return text;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_space(first_character(text).code_point)) {
    text.remove_prefix(first_character(text).bytes);
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size();) {
    const unicode::Character character = first_character(text.substr(at));
    at += character.bytes;
    if (!is_space(character.code_point)) kept = at;
  }
  return text.substr(0, kept);
}

struct Regex::Compiled {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code;
};

Regex::Regex(std::string_view expression) {
  const std::string source = with_unicode_spaces(expression);
  int fault = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      unsigned_bytes(source), source.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &fault, &offset, nullptr);
  if (code == nullptr) {
    throw Error(
        fmt::format("the pattern {:?} is not understood: {}", expression, pcre2_message(fault)));
  }
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  compiled_ = std::make_shared<const Compiled>(Compiled{{code, pcre2_code_free}});
}

Regex Regex::literal(std::string_view text) {
  std::string expression;
  for (const uint32_t code : code_points(text)) expression += fmt::format("\\x{{{:x}}}", code);
  return Regex(expression);
}

void Regex::split(std::string_view text, Cut cut, std::vector<std::string_view>& pieces) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  size_t start = 0;
  const auto cut_at = [&](size_t end) {
    if (end > start) pieces.push_back(text.substr(start, end - start));
    start = end;
  };
  for (size_t at = 0; at < text.size(); at = bounds[1]) {
    // Checking the UTF-8 again for each match would take quadratic time.
    const int status = pcre2_match(compiled_->code.get(), unsigned_bytes(text), text.size(), at,
                                   PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) throw Error("cannot split the text into words: " + pcre2_message(status));
    if (cut == Cut::OnlyMatches) start = bounds[0];
    if (cut != Cut::AfterMatches) cut_at(bounds[0]);
    if (cut != Cut::BeforeMatches) cut_at(bounds[1]);
  }
  if (cut != Cut::OnlyMatches) cut_at(text.size());
}

}  // namespace logos
