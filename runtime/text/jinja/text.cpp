#include "runtime/text/jinja/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "ir/diagnostic.h"
#include "ir/unicode.h"

namespace logos::jinja {
namespace {

utf8proc_category_t category_of(char32_t code_point) {
  return utf8proc_category(static_cast<int32_t>(code_point));
}

bool is_cased(char32_t code_point) {
  const auto point = static_cast<int32_t>(code_point);
  const utf8proc_category_t category = category_of(code_point);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) ||
         utf8proc_tolower(point) != point || utf8proc_toupper(point) != point ||
         code_point == U'ª' || code_point == U'º';
}

bool is_small(char32_t code_point) {
  const auto point = static_cast<int32_t>(code_point);
  return is_cased(code_point) && category_of(code_point) != UTF8PROC_CATEGORY_LU &&
         utf8proc_tolower(point) == point;
}

bool is_ignored_by_casing(char32_t code_point) {
  const utf8proc_category_t category = category_of(code_point);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK ||
         std::u32string_view(U"'.:·‘’").find(code_point) != std::u32string_view::npos;
}

/// A capital sigma has another small form at the end of a word.
bool ends_word(const MeteredVector<Letter>& letters, size_t at) {
  const auto is_cased_beside = [&](size_t step) {
    for (size_t other = at + step; other < letters.size(); other += step) {
      spend();
      const char32_t code_point = letters[other].code_point;
      if (!is_ignored_by_casing(code_point)) return is_cased(code_point);
    }
    return false;
  };
  return is_cased_beside(static_cast<size_t>(-1)) && !is_cased_beside(1);
}

void append_lower(Text& text, const MeteredVector<Letter>& letters, size_t at, Origin origin) {
  const char32_t code_point = letters[at].code_point;
  if (code_point == U'İ') return text.append("i\u0307", origin);
  if (code_point == U'Σ' && ends_word(letters, at)) return text.append(U'ς', origin);
  text.append(static_cast<char32_t>(utf8proc_tolower(static_cast<int32_t>(code_point))), origin);
}

/// A letter such as ß, whose capital is several letters, folds to their small forms.
void append_capital(Text& text, char32_t code_point, bool is_title, Origin origin) {
  const auto point = static_cast<int32_t>(code_point);
  std::array<int32_t, 4> folded{};
  int boundary = 0;
  const auto count =
      utf8proc_decompose_char(point, folded.data(), folded.size(), UTF8PROC_CASEFOLD, &boundary);
  if (count < 2 || category_of(code_point) == UTF8PROC_CATEGORY_LU) {
    const int32_t capital = is_title ? utf8proc_totitle(point) : utf8proc_toupper(point);
    return text.append(static_cast<char32_t>(capital), origin);
  }
  if (is_title && (code_point == U'ŉ' || (code_point >= 0x1F80 && code_point <= 0x1FFF))) {
    std::string what = "the title case of ";
    unicode::append(what, code_point);
    throw unsupported(what);
  }
  for (int index = 0; index < count; ++index) {
    const int32_t part = is_title && index > 0 ? folded[index] : utf8proc_toupper(folded[index]);
    text.append(static_cast<char32_t>(part), origin);
  }
}

std::string_view last_letter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && !starts_code_point(text[start])) --start;
  return text.substr(start);
}

Texts split_at_space(const Text& text, int64_t most, bool from_right) {
  MeteredVector<Letter> letters = letters_of(text.view());
  if (from_right) std::ranges::reverse(letters);
  const auto is_gap = [](const Letter& letter) { return is_space(letter.code_point); };
  Texts parts;
  for (auto first = letters.begin();;) {
    first = std::find_if_not(first, letters.end(), is_gap);
    if (first == letters.end()) return parts;
    const auto end =
        std::ssize(parts) == most ? letters.end() : std::find_if(first, letters.end(), is_gap);
    parts.push_back(
        text.part(std::min(first->start, end[-1].start), std::max(first->end, end[-1].end)));
    first = end;
  }
}

}  // namespace

void Text::append(std::string_view bytes, Origin origin) {
  spend_on_bytes(bytes.size());
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  origins_.resize(bytes_.size(), origin);
}

void Text::append(char32_t code_point, Origin origin) {
  std::string bytes;
  unicode::append(bytes, code_point);
  append(bytes, origin);
}

void Text::append(const Text& other, size_t start, size_t end) {
  end = std::min(end, other.size());
  if (start >= end) return;
  spend_on_bytes(end - start);
  bytes_.insert(bytes_.end(), other.bytes_.data() + start, other.bytes_.data() + end);
  origins_.insert(origins_.end(), other.origins_.data() + start, other.origins_.data() + end);
}

Text Text::part(size_t start, size_t end) const {
  Text result;
  result.append(*this, start, end);
  return result;
}

std::vector<Passage> Text::passages() const {
  std::vector<Passage> result;
  for (size_t at = 0; at < size(); ++at) {
    if (at == 0 || origins_[at] != origins_[at - 1]) {
      spend(8);
      result.push_back({"", origins_[at]});
    }
    result.back().text += bytes_[at];
  }
  return result;
}

MeteredVector<Letter> letters_of(std::string_view text) {
  spend(text.size() / 8);
  MeteredVector<Letter> letters;
  letters.reserve(text.size());
  for (uint32_t at = 0; at < text.size(); at = letters.back().end) {
    const unicode::Character next = unicode::first_character(text.substr(at));
    letters.push_back({next.code_point, at, at + static_cast<uint32_t>(next.bytes)});
  }
  return letters;
}

bool is_space(char32_t code_point) {
  return unicode::is_space(code_point) || (code_point >= 0x1C && code_point <= 0x1F);
}

bool is_printable(char32_t code_point) {
  const utf8proc_category_t category = category_of(code_point);
  return code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

bool is_alphabetic(char32_t code_point) {
  const utf8proc_category_t category = category_of(code_point);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool is_decimal(char32_t code_point) { return category_of(code_point) == UTF8PROC_CATEGORY_ND; }

bool is_lower(std::string_view text) {
  bool has_case = false;
  for (const Letter& letter : letters_of(text)) {
    if (!is_cased(letter.code_point)) continue;
    if (!is_small(letter.code_point)) return false;
    has_case = true;
  }
  return has_case;
}

bool is_upper(std::string_view text) {
  bool has_case = false;
  for (const Letter& letter : letters_of(text)) {
    const char32_t code_point = letter.code_point;
    if (is_small(code_point) || category_of(code_point) == UTF8PROC_CATEGORY_LT) return false;
    has_case |= is_cased(code_point);
  }
  return has_case;
}

std::optional<size_t> find(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  while (from + part.size() <= text.size()) {
    const size_t at = std::min(text.find(part[0], from), text.size());
    spend_on_bytes(at - from + part.size());
    if (text.substr(at).starts_with(part)) return at;
    from = at + 1;
  }
  return std::nullopt;
}

std::optional<size_t> find_last(std::string_view text, std::string_view part, size_t end) {
  if (part.empty()) return end;
  while (end >= part.size()) {
    const size_t at = text.rfind(part[0], end - part.size());
    spend(1 + (at == std::string_view::npos ? end : end - at) / 32);
    if (at == std::string_view::npos) break;
    if (text.substr(at).starts_with(part)) return at;
    end = at + part.size() - 1;
  }
  return std::nullopt;
}

std::string_view stripped(std::string_view text, Ends ends,
                          std::optional<std::string_view> letters) {
  const auto goes = [&](std::string_view letter) {
    spend();
    return letters ? find(*letters, letter).has_value()
                   : is_space(unicode::first_character(letter).code_point);
  };
  while (ends != Ends::Right && !text.empty()) {
    const std::string_view first = text.substr(0, unicode::first_character(text).bytes);
    if (!goes(first)) break;
    text.remove_prefix(first.size());
  }
  while (ends != Ends::Left && !text.empty() && goes(last_letter(text))) {
    text.remove_suffix(last_letter(text).size());
  }
  return text;
}

Text stripped(const Text& text, Ends ends, std::optional<std::string_view> letters) {
  const std::string_view kept = stripped(text.view(), ends, letters);
  const size_t start = kept.data() - text.view().data();
  return text.part(start, start + kept.size());
}

Texts split(const Text& text, std::optional<std::string_view> separator, int64_t most,
            bool from_right) {
  Texts parts;
  if (separator) {
    if (separator->empty()) throw Fault("the separator is empty");
    size_t start = 0;
    size_t end = text.size();
    while (std::ssize(parts) != most) {
      const std::optional<size_t> at = from_right ? find_last(text.view(), *separator, end)
                                                  : find(text.view(), *separator, start);
      if (!at) break;
      const size_t after = *at + separator->size();
      parts.push_back(from_right ? text.part(after, end) : text.part(start, *at));
      (from_right ? end : start) = from_right ? *at : after;
    }
    parts.push_back(text.part(start, end));
  } else {
    parts = split_at_space(text, most, from_right);
  }
  if (from_right) std::ranges::reverse(parts);
  return parts;
}

Texts split_lines(const Text& text, bool keeps_ends) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  Texts lines;
  size_t start = 0;
  for (const Letter& letter : letters_of(text.view())) {
    if (letter.start < start || kBreaks.find(letter.code_point) == kBreaks.npos) continue;
    const size_t end = letter.end + (text.view().substr(letter.start).starts_with("\r\n") ? 1 : 0);
    lines.push_back(text.part(start, keeps_ends ? end : letter.start));
    start = end;
  }
  if (start < text.size()) lines.push_back(text.part(start));
  return lines;
}

Text replace(const Text& text, std::string_view from, const Text& to, int64_t most) {
  Text result;
  size_t copied = 0;
  for (size_t next = 0; most != 0; most -= most > 0 ? 1 : 0) {
    const std::optional<size_t> at = find(text.view(), from, next);
    if (!at) break;
    result.append(text, copied, *at);
    result.append(to);
    next = copied = *at + from.size();
    if (!from.empty()) continue;
    if (next == text.size()) break;
    next += unicode::first_character(text.view().substr(next)).bytes;
  }
  result.append(text, copied);
  return result;
}

Text repeat(const Text& text, int64_t times) {
  Text result;
  for (; times > 0 && !text.empty(); --times) result.append(text);
  return result;
}

Text with_casing(const Text& text, Casing casing) {
  const MeteredVector<Letter> letters = letters_of(text.view());
  Text result;
  for (size_t at = 0; at < letters.size(); ++at) {
    const Origin origin = text.origin_at(letters[at].start);
    const bool is_title =
        (casing == Casing::Capitalized && at == 0) ||
        (casing == Casing::Title && (at == 0 || !is_cased(letters[at - 1].code_point)));
    if (is_title || casing == Casing::Upper) {
      append_capital(result, letters[at].code_point, is_title, origin);
    } else {
      append_lower(result, letters, at, origin);
    }
  }
  return result;
}

Text html_escaped(const Text& text) {
  constexpr std::string_view kMarks = "&<>'\"";
  constexpr std::array<std::string_view, 5> kEntities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  Text result;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t mark = kMarks.find(text.view()[at]);
    result.append(mark == kMarks.npos ? text.view().substr(at, 1) : kEntities[mark],
                  text.origin_at(at));
  }
  return result;
}

}  // namespace logos::jinja
