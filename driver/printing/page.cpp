#include "driver/printing/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>

#include "frontend/faults.h"
#include "ir/unicode.h"

namespace logos::printing {
namespace {

using enum Binding;

constexpr size_t kLineWidth = 100;

bool is_ascii_word_part(uint8_t byte) { return byte == '_' || std::isalnum(byte) != 0; }

/// Those that the grammar takes anywhere in a name, and that no rule of reading changes.
bool is_letter(char32_t letter) {
  if (letter < 0x80) return is_ascii_word_part(letter);
  const bool is_script = (letter >= 0xC0 && letter <= 0x1FFF && letter != 0xD7 && letter != 0xF7) ||
                         (letter >= 0x3040 && letter <= 0xD7FF);
  return is_script && unicode::plain(letter) == letter && unicode::width(letter) > 0;
}

std::string legal_name(std::string_view wanted) {
  std::string name;
  while (!wanted.empty()) {
    const unicode::Character next = unicode::first_character(wanted);
    if (is_letter(next.code_point)) {
      name += wanted.substr(0, next.bytes);
    } else if (!name.empty() && !name.ends_with('_')) {
      name += '_';
    }
    wanted.remove_prefix(next.bytes);
  }
  const bool has_no_start =
      name.find_first_not_of('_') == std::string::npos || (name[0] >= '0' && name[0] <= '9');
  return unicode::canonical_name(has_no_start ? 'T' + name : name);
}

/// Breaks a long sentence at spaces that are not within a text.
std::string wrapped(std::string_view sentence, const std::string& indent) {
  std::string lines = indent;
  size_t line_start = 0;
  size_t gap = 0;
  bool is_in_text = false;
  bool is_escaped = false;
  for (const char mark : sentence) {
    if (mark == ' ' && !is_in_text) gap = lines.size();
    if (mark == '"' && !is_escaped) is_in_text = !is_in_text;
    is_escaped = mark == '\\' && !is_escaped;
    lines += mark;
    if (lines.size() - line_start <= kLineWidth || gap <= line_start) continue;
    lines.replace(gap, 1, "\n    " + indent);
    line_start = gap + 1;
  }
  return lines;
}

Words infix(const Words& left, std::string_view symbol, const Words& right, Binding binding) {
  const auto tighter = static_cast<Binding>(static_cast<int>(binding) + 1);
  return {fmt::format("{} {} {}", left.at(binding == Comparison ? tighter : binding), symbol,
                      right.at(tighter)),
          binding};
}

Words applied(Pointwise function, const std::vector<Words>& in) {
  using enum Pointwise;
  const Words& a = in.front();
  const Words& b = in.back();
  const auto called = [&](std::string_view name) {
    return Words{in.size() == 1 ? fmt::format("{}({})", name, a.text)
                                : fmt::format("{}({}, {})", name, a.at(Choice), b.at(Choice)),
                 Atom};
  };
  switch (function) {
    case Add: return infix(a, "+", b, Sum);
    case Subtract: return infix(a, "-", b, Sum);
    case Multiply: return infix(a, "*", b, Product);
    case Divide: return infix(a, "/", b, Product);
    case FloorDivide: return infix(a, "//", b, Product);
    // The language's remainder has the dividend's sign, and this one is never negative.
    case Modulo: return infix(infix(infix(a, "%", b, Product), "+", b, Sum), "%", b, Product);
    case Less: return infix(a, "<", b, Comparison);
    case LessOrEqual: return infix(a, "<=", b, Comparison);
    case Equal: return infix(a, "==", b, Comparison);
    case NotEqual: return infix(a, "!=", b, Comparison);
    case Where:
      return {fmt::format("{} where {} otherwise {}", in[1].at(Sum), a.at(Comparison), b.at(Sum)),
              Choice};
    case ShiftRight: return {fmt::format("the bits of {} shifted right by {}", a.atom(), b.atom())};
    case Quotient: return {fmt::format("the truncated quotient of {} and {}", a.atom(), b.atom())};
    case BitAnd: return {fmt::format("the bitwise and of {} and {}", a.atom(), b.atom())};
    case Fmod: return {fmt::format("the fmod of {} and {}", as_real(a).atom(), b.atom())};
    case ToInt: return {fmt::format("{} as Ints", a.atom())};
    case Cap: return {fmt::format("{} capped at {}", a.atom(), b.atom())};
    case AddError:
      return {fmt::format("the rounding error of adding {} and {}", a.atom(), b.atom())};
    case Negate: return {'-' + a.atom(), Sign};
    case Power: return called("pow");
    default: return called(info(function).name);
  }
}

}  // namespace

Words integer(int64_t value) {
  if (value == std::numeric_limits<int64_t>::min())
    return {fmt::format("{} - 1", value + 1), Sum, Kind::Int};
  return {std::to_string(value), value < 0 ? Sign : Atom, Kind::Int};
}

Words as_real(const Words& words) {
  return words.kind == Kind::Real ? words : infix(words, "*", {"1.0", Atom}, Product);
}

std::string text_literal(std::string_view text, const Span& span) {
  std::string literal = "\"";
  while (!text.empty()) {
    const unicode::Character next = unicode::first_character(text);
    const char32_t mark = next.code_point;
    if (mark == '\n' || mark == '\t') {
      literal += mark == '\n' ? "\\n" : "\\t";
    } else if (!next.is_valid() || unicode::is_control(mark)) {
      refuse(span, "a name has a control character, or is not UTF-8");
    } else {
      if (mark == '"' || mark == '\\' || (mark >= U'“' && mark <= U'„')) literal += '\\';
      if (mark == '{' || mark == '}') literal += text[0];
      literal += text.substr(0, next.bytes);
    }
    text.remove_prefix(next.bytes);
  }
  return literal + '"';
}

void refuse(const Span& span, std::string_view reason) {
  throw Error(fmt::format("{} cannot be printed as LOGOS: {}",
                          span.source ? "the tensor at " + location_of(span) : "a tensor", reason));
}

bool Page::is_name(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, [](uint8_t byte) {
    return byte >= 0x80 || is_ascii_word_part(byte);
  });
}

bool Page::is_keyword(const std::string& name) {
  static const std::set<std::string> kWords{
      "and", "at",   "axes",    "axis",    "be",      "by",   "else",  "false", "from",      "in",
      "is",  "its",  "keeping", "largest", "mutable", "not",  "of",    "or",    "otherwise", "over",
      "row", "rows", "sum",     "the",     "to",      "true", "where", "with"};
  return kWords.contains(frontend::lowercase(name));
}

bool Page::has_keyword_as_name() const { return std::ranges::any_of(taken_, is_keyword); }

std::string Page::new_name(const std::string& wanted) {
  const std::string stem = legal_name(wanted);
  std::string name = stem;
  for (int& suffix = last_suffix_.try_emplace(stem, 1).first->second;
       is_keyword(name) || !taken_.insert(name).second;) {
    name = fmt::format("{}_{}", stem, ++suffix);
  }
  return name;
}

Words Page::real(double value) {
  const Binding binding = std::signbit(value) && !std::isnan(value) ? Sign : Atom;
  if (std::isfinite(value)) {
    const std::string digits = fmt::to_string(value);
    return {digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits, binding};
  }
  const std::string wanted = std::isnan(value) ? "NaN" : "infinity";
  std::string& name = defined_[wanted];
  if (name.empty()) {
    name = new_name(wanted);
    constants_ += fmt::format("Let {} be {}.\n", name, std::isnan(value) ? "sqrt(-1)" : "-ln(0)");
  }
  return {binding == Sign ? '-' + name : name, binding};
}

Words Page::pointwise(Pointwise function, Kind kind, std::vector<Words> operands) {
  const auto values = std::span(operands).subspan(conditions_of(function));
  // Ints alone would give an Int, or a truncated quotient.
  if (kind == Kind::Real && (info(function).keeps_int || function == Pointwise::Divide) &&
      std::ranges::count(values, Kind::Real, &Words::kind) == 0) {
    values[0] = as_real(values[0]);
  }
  Words words = function == Pointwise::Round
                    ? Words{call("nearest_whole", "X rounded to the nearest whole number",
                                 as_real(operands[0])),
                            Atom}
                    : applied(function, operands);
  words.kind = kind;
  return words;
}

Words Page::single(const Words& tensor) {
  return {call("only_item", "the largest of X", tensor), Atom, tensor.kind};
}

std::string Page::call(const std::string& function, const std::string& body, const Words& x) {
  std::string& name = defined_[function];
  if (name.empty()) {
    name = new_name(function);
    define(name + " (X: Numbers)", {"Return " + body});
  }
  return fmt::format("{}({})", name, x.text);
}

void Page::sentence(const std::string& words, const std::string& remark) {
  main_ += wrapped(words + '.', "") + (remark.empty() ? "" : "  # " + remark) + '\n';
}

void Page::blank_line() {
  if (!main_.empty() && !main_.ends_with("\n\n")) main_ += '\n';
}

void Page::define(const std::string& heading, const std::vector<std::string>& sentences) {
  definitions_ += fmt::format("## To {}:\n", heading);
  for (const std::string& words : sentences) definitions_ += wrapped(words + '.', "    ") + '\n';
  definitions_ += '\n';
}

std::string Page::text() const { return definitions_ + "## Main\n" + constants_ + main_; }

}  // namespace logos::printing
