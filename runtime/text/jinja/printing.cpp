#include "runtime/text/jinja/printing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/text/jinja/operators.h"

namespace logos::jinja {
namespace {

std::string spelled(double number) {
  if (std::isnan(number)) return "nan";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// `escape` gives nothing for a character that stays as it is.
void append_quoted(Text& out, const Text& text, std::string_view quote,
                   const std::function<std::string(char32_t)>& escape) {
  out.append(quote);
  size_t copied = 0;
  for (const Letter& letter : letters_of(text.view())) {
    const std::string escaped = escape(letter.code_point);
    if (escaped.empty()) continue;
    out.append(text, copied, letter.start);
    out.append(escaped, text.origin_at(letter.start));
    copied = letter.end;
  }
  out.append(text, copied);
  out.append(quote);
}

std::string common_escape(char32_t code_point, char quote) {
  if (code_point == '\\') return "\\\\";
  if (code_point == static_cast<char32_t>(quote)) return {'\\', quote};
  return code_point == '\n' ? "\\n" : code_point == '\r' ? "\\r" : code_point == '\t' ? "\\t" : "";
}

void append_string_repr(Text& out, const Text& text) {
  const std::string_view quote = find(text.view(), "'") && !find(text.view(), "\"") ? "\"" : "'";
  append_quoted(out, text, quote, [&](char32_t code_point) {
    std::string escaped = common_escape(code_point, quote[0]);
    if (!escaped.empty() || is_printable(code_point)) return escaped;
    const uint32_t number = code_point;
    if (number < 0x100) return fmt::format("\\x{:02x}", number);
    return number < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
  });
}

void append_repr(Text& out, const Value& value);

void append_items(Text& out, const Values& items, std::string_view open, std::string_view close) {
  out.append(open);
  for (const Value& item : items) {
    if (&item != items.data()) out.append(", ");
    append_repr(out, item);
  }
  out.append(close);
}

void append_repr(Text& out, const Value& value) {
  switch (value.kind()) {
    case Kind::Undefined: return out.append("Undefined");
    case Kind::None: return out.append("None");
    case Kind::Bool: return out.append(value.is_true() ? "True" : "False");
    case Kind::Int: return out.append(fmt::format("{}", value.integer()));
    case Kind::Float: return out.append(spelled(value.real()));
    case Kind::String: return append_string_repr(out, value.text());
    case Kind::Markup: return append_items(out, {Value(value.text())}, "Markup(", ")");
    case Kind::List: return append_items(out, value.items(), "[", "]");
    case Kind::Tuple:
      return append_items(out, value.items(), "(", value.items().size() == 1 ? ",)" : ")");
    case Kind::View:
      out.append(value.type_name());
      return append_items(out, value.items(), "([", "])");
    case Kind::Dict:
      out.append("{");
      for (const Entry& entry : value.entries()) {
        if (&entry != value.entries().data()) out.append(", ");
        append_repr(out, entry.key);
        out.append(": ");
        append_repr(out, entry.value);
      }
      return out.append("}");
    default: throw unsupported(fmt::format("printing a {}", value.type_name()));
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  Text written(const Value& value) && {
    write(value, 0);
    return std::move(out_);
  }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::None)) return "null";
    if (value.is(Kind::Bool)) return value.is_true() ? "true" : "false";
    if (value.is(Kind::Int)) return fmt::format("{}", value.integer());
    if (!value.is(Kind::Float)) throw value.is_not("JSON");
    if (std::isfinite(value.real())) return spelled(value.real());
    return std::isnan(value.real()) ? "NaN" : value.real() > 0 ? "Infinity" : "-Infinity";
  }

  void write_string(const Text& text) {
    append_quoted(out_, text, "\"", [&](char32_t code_point) -> std::string {
      const uint32_t number = code_point;
      if (number == '\b' || number == '\f') return number == '\b' ? "\\b" : "\\f";
      std::string escaped = common_escape(code_point, '"');
      if (!escaped.empty() || (number >= ' ' && (number <= '~' || !style_.is_ascii))) {
        return escaped;
      }
      if (number < 0x10000) return fmt::format("\\u{:04x}", number);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (number >> 10), 0xDC00 + (number & 0x3FF));
    });
  }

  void break_line(int level) {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append(repeat(*style_.indent, level));
  }

  void write_all(std::string_view brackets, size_t count, int level,
                 const std::function<void(size_t)>& write_one) {
    out_.append(brackets.substr(0, 1));
    for (size_t at = 0; at < count; ++at) {
      if (at > 0) out_.append(style_.item_separator);
      break_line(level + 1);
      write_one(at);
    }
    if (count > 0) break_line(level);
    out_.append(brackets.substr(1));
  }

  void write(const Value& value, int level) {
    if (value.is_text()) return write_string(value.text());
    if (value.is(Kind::List) || value.is(Kind::Tuple)) {
      return write_all("[]", value.items().size(), level,
                       [&](size_t at) { write(value.items()[at], level + 1); });
    }
    if (!value.is(Kind::Dict)) return out_.append(scalar(value));
    Entries entries = value.entries();
    if (style_.sorts_keys) {
      std::ranges::stable_sort(entries, [](const Entry& left, const Entry& right) {
        return compare(left.key, right.key) < 0;
      });
    }
    write_all("{}", entries.size(), level, [&](size_t at) {
      const Value& key = entries[at].key;
      write_string(key.is_text() ? key.text() : Text(scalar(key)));
      out_.append(style_.key_separator);
      write(entries[at].value, level + 1);
    });
  }

  const JsonStyle& style_;
  Text out_;
};

/// What the two kinds of format have in common: `-05.2f` and `<05.2f`.
struct Field {
  char alignment = 0;
  bool pads_with_zeros = false;
  int width = 0;
  std::optional<int> precision{};
  char type = 0;
};

/// Reads from the flag for zeros to the type, which is 0 if the text ends first.
Field read_field(std::string_view text, size_t& at) {
  const auto number = [&] {
    int value = 0;
    for (; at < text.size() && text[at] >= '0' && text[at] <= '9'; ++at) {
      value = value * 10 + (text[at] - '0');
      if (value > 10'000) throw unsupported("a width or precision above 10000");
    }
    return value;
  };
  Field field{.pads_with_zeros = text.substr(at).starts_with('0'), .width = number()};
  if (text.substr(at).starts_with('.')) {
    ++at;
    field.precision = number();
  }
  if (at < text.size()) field.type = text[at++];
  return field;
}

Text formatted(const Value& value, const Field& field, std::string_view spelling) {
  Text text;
  const bool is_numeric = field.type == 'd' || field.type == 'f';
  if (field.type == 'f' && std::isfinite(value.real())) {
    text.append(fmt::format("{:.{}f}", value.real(), field.precision.value_or(6)));
  } else if (field.type == 'd' && !field.precision) {
    text.append(fmt::format("{}", value.integer()));
  } else if (field.type == 's' && !field.precision && !field.pads_with_zeros) {
    text = value.text();
  } else {
    throw unsupported(fmt::format("the format {:?}", spelling));
  }
  const int64_t missing = field.width - length_of(text);
  const bool has_zeros = field.pads_with_zeros && field.alignment == 0;
  const bool pads_right = field.alignment == '<' || (field.alignment == 0 && !is_numeric);
  const size_t place = pads_right ? text.size() : has_zeros && text.view()[0] == '-' ? 1 : 0;
  Text padded = text.part(0, place);
  padded.append(repeat(Text(has_zeros ? "0" : " "), missing));
  padded.append(text, place);
  return padded;
}

Text formatted_in_braces(const Value& value, std::string_view spelling) {
  if (spelling.empty()) return str_of(value);
  size_t at = spelling[0] == '<' || spelling[0] == '>' ? 1 : 0;
  const char alignment = at == 1 ? spelling[0] : '\0';
  Field field = read_field(spelling, at);
  field.alignment = alignment;
  if (field.type == 0) field.type = value.is_text() ? 's' : value.is_integer() ? 'd' : '?';
  if (at < spelling.size() || (alignment != 0 && field.pads_with_zeros)) field.type = '?';
  return formatted(value, field, spelling);
}

}  // namespace

Text str_of(const Value& value) {
  if (value.is(Kind::Undefined)) return {};
  return value.is_text() ? value.text() : repr_of(value);
}

Text repr_of(const Value& value) {
  Text text;
  append_repr(text, value);
  return text;
}

Text json_of(const Value& value, const JsonStyle& style) {
  return JsonWriter(style).written(value);
}

Text percent_format(const Text& pattern, const Value& values) {
  const std::string_view source = pattern.view();
  const Values given = values.is(Kind::Tuple) ? values.items() : Values{values};
  size_t used = 0;
  size_t at = 0;
  Text out;
  while (const std::optional<size_t> start = find(source, "%", at)) {
    out.append(pattern, at, *start);
    at = *start + 1;
    if (source.substr(at).starts_with('%')) {
      out.append(pattern, *start, at++);
      continue;
    }
    const Value* value = used < given.size() ? &given[used] : nullptr;
    ++used;
    if (const auto end =
            source.substr(at).starts_with('(') ? find(source, ")", at) : std::nullopt) {
      value = find_entry(values.entries(), source.substr(at + 1, *end - at - 1));
      at = *end + 1;
    }
    if (value == nullptr) throw Fault("a format has a field with no value");
    const bool pads_right = source.substr(at).starts_with('-');
    at += pads_right ? 1 : 0;
    Field field = read_field(source, at);
    Value shown = *value;
    if (field.type == 's' || field.type == 'r') {
      shown = field.type == 's' ? str_of(shown) : repr_of(shown);
      field.type = 's';
      field.alignment = '>';
    }
    if (field.type == 'i') field.type = 'd';
    if (field.type == 'd' && shown.is(Kind::Float)) shown = truncated(shown.real());
    if (pads_right) field.alignment = '<';
    out.append(formatted(shown, field, source.substr(*start, at - *start)));
  }
  // Python takes whatever has items by key or index as a mapping, which need not be used.
  const bool is_mapping = values.is(Kind::Dict) || values.is(Kind::List) ||
                          values.is(Kind::Range) || values.is(Kind::Undefined);
  if (used < given.size() && !is_mapping) throw Fault("a format has too few fields");
  out.append(pattern, at);
  return out;
}

Text brace_format(const Text& pattern, const Arguments& arguments) {
  const std::string_view source = pattern.view();
  size_t next = 0;
  bool has_numbers = false;
  Text out;
  for (size_t at = 0; at < source.size();) {
    const size_t start = std::min(source.find_first_of("{}", at), source.size());
    const bool is_doubled = start + 1 < source.size() && source[start + 1] == source[start];
    out.append(pattern, at, start + (is_doubled ? 1 : 0));
    at = start + 2;
    if (start == source.size() || is_doubled) continue;
    const std::optional<size_t> end = find(source, "}", start);
    if (!end || *end == start) throw Fault("a format has a brace with no partner");
    const std::string_view field = source.substr(start + 1, *end - start - 1);
    const std::string_view name = field.substr(0, field.find(':'));
    if (name.find_first_of(".[!{") != name.npos) {
      throw unsupported(fmt::format("the format field {:?}", field));
    }
    const bool is_number = name.size() == 1 && name[0] >= '0' && name[0] <= '9';
    has_numbers |= is_number;
    const size_t place = is_number ? name[0] - '0' : name.empty() ? next++ : SIZE_MAX;
    if (has_numbers && next > 0) throw Fault("a format numbers only some of its fields");
    const Value* value = place < arguments.positional.size() ? &arguments.positional[place]
                                                             : find_entry(arguments.named, name);
    if (value == nullptr) throw Fault("a format has a field with no value");
    out.append(formatted_in_braces(*value, field.substr(std::min(name.size() + 1, field.size()))));
    at = *end + 1;
  }
  return out;
}

}  // namespace logos::jinja
