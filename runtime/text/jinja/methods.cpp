// The methods of strings, lists and dicts.
#include <fmt/format.h>

#include <algorithm>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"

namespace logos::jinja {
namespace {

// A template can test for a method without calling it, so all of Python's are listed.
constexpr std::string_view kStringMethods =
    "capitalize casefold center count encode endswith expandtabs find format format_map index "
    "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace "
    "istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix replace "
    "rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title "
    "translate upper zfill";
constexpr std::string_view kDictMethods = "copy fromkeys get items keys values";
constexpr std::string_view kDictChanges = "clear pop popitem setdefault update";
constexpr std::string_view kListChanges = "append clear extend insert pop remove reverse sort";

/// Attributes that Python has, and which must therefore not pass for undefined.
std::string_view rare_attributes_of(const Value& value) {
  if (value.is_number()) {
    return "as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex "
           "imag "
           "is_integer numerator real to_bytes";
  }
  if (value.is(Kind::Range)) return "start stop step";
  if (value.is(Kind::View)) return "isdisjoint mapping";
  if (value.is(Kind::Generator)) return "close send throw";
  if (value.is(Kind::Markup)) return "escape striptags unescape";
  return value.type_name() == "function" ? "arguments caller catch_kwargs catch_varargs name" : "";
}

Fault unsupported_method(const Value& value, std::string_view name) {
  return unsupported(fmt::format("`{}.{}`", value.type_name(), name));
}

std::optional<std::string_view> optional_text(const std::optional<Value>& value) {
  return is_given(value) ? std::optional(value->text().view()) : std::nullopt;
}

Value list_of(Texts texts, Kind kind = Kind::List) {
  Values items;
  for (Text& text : texts) items.emplace_back(std::move(text));
  return {std::move(items), kind};
}

/// The methods that take a part to look for, and the range to look in.
Value search(std::string_view name, const Value& self, const Arguments& arguments) {
  const auto [part, start, end] = arguments.bind(1, "", "", "");
  const Value range = start ? slice_of(self, *start, end.value_or(Value()), {}) : self;
  const std::string_view text = range.text().view();
  const auto wanted = [&](const Value& value) {
    if (start && value.text().empty()) throw unsupported("searching a range for an empty string");
    spend_on_bytes(value.text().size());
    return value.text().view();
  };
  if (name.ends_with("with")) {
    return std::ranges::any_of(
        part->is(Kind::Tuple) ? part->items() : Values{*part}, [&](const Value& each) {
          return name[0] == 's' ? text.starts_with(wanted(each)) : text.ends_with(wanted(each));
        });
  }
  if (name == "count") {
    if (wanted(*part).empty()) return length_of(range) + 1;
    return int64_t{std::ssize(split(range.text(), wanted(*part), -1, false)) - 1};
  }
  const std::optional<size_t> at =
      name[0] == 'r' ? find_last(text, wanted(*part), text.size()) : find(text, wanted(*part));
  if (!at && name.ends_with("index")) throw Fault("the string does not have this part");
  if (!at) return int64_t{-1};
  const int64_t skipped = is_given(start) ? length_of(slice_of(self, {}, *start, {})) : 0;
  return skipped + length_of(range.text().part(0, *at));
}

Value classify(std::string_view name, const Value& self) {
  const std::string_view text = self.text().view();
  if (name == "islower") return is_lower(text);
  if (name == "isupper") return is_upper(text);
  const auto is_of_class = [&](const Letter& letter) {
    const char32_t code_point = letter.code_point;
    if (name == "isspace") return is_space(code_point);
    if (name == "isascii") return code_point < 0x80;
    if (name == "isalpha") return is_alphabetic(code_point);
    if (name == "isdecimal" || is_decimal(code_point)) return is_decimal(code_point);
    if (is_alphabetic(code_point) || code_point < 0x80) {
      return name == "isalnum" && is_alphabetic(code_point);
    }
    throw unsupported(fmt::format("`str.{}` for symbols beyond ASCII", name));
  };
  return (name == "isascii" || !text.empty()) && std::ranges::all_of(letters_of(text), is_of_class);
}

Value partition(const Text& text, const Text& separator, bool from_right) {
  Texts parts = split(text, separator.view(), 1, from_right);
  if (parts.size() == 2) {
    // The separator is taken from the text, since the argument may have another origin.
    Text found = text.part(parts[0].size(), parts[0].size() + separator.size());
    parts.insert(parts.begin() + 1, std::move(found));
  } else {
    parts.insert(from_right ? parts.begin() : parts.end(), 2, Text());
  }
  return list_of(std::move(parts), Kind::Tuple);
}

Value padded(std::string_view name, const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind(1, "", "");
  if (fill && (name == "zfill" || length_of(*fill) != 1)) throw Fault("the fill is not a letter");
  const Text filler = fill ? fill->text() : Text(name == "zfill" ? "0" : " ");
  const int64_t missing = std::max<int64_t>(0, width->index() - length_of(self));
  const int64_t centred = missing / 2 + (missing & width->index() & 1);
  const int64_t before = name == "ljust" ? 0 : name == "center" ? centred : missing;
  const std::string_view text = self.text().view();
  const size_t sign = name == "zfill" && (text.starts_with('-') || text.starts_with('+')) ? 1 : 0;
  Text result = self.text().part(0, sign);
  result.append(repeat(filler, before));
  result.append(self.text(), sign);
  result.append(repeat(filler, missing - before));
  return result;
}

Value string_method(std::string_view name, const Value& self, const Arguments& arguments) {
  const Text& text = self.text();
  if (is_among(name, "startswith endswith find rfind index rindex count")) {
    return search(name, self, arguments);
  }
  if (name.ends_with("strip")) {
    const auto [letters] = arguments.bind(0, "");
    const Ends ends = name[0] == 'l' ? Ends::Left : name[0] == 'r' ? Ends::Right : Ends::Both;
    return {stripped(text, ends, optional_text(letters)), self.kind()};
  }
  if (is_among(name, "lower upper capitalize title")) {
    arguments.bind(0);
    const Casing casing = name == "lower"   ? Casing::Lower
                          : name == "upper" ? Casing::Upper
                          : name == "title" ? Casing::Title
                                            : Casing::Capitalized;
    return {with_casing(text, casing), self.kind()};
  }
  if (is_among(name, "islower isupper isspace isascii isalpha isdecimal isdigit isalnum")) {
    arguments.bind(0);
    return classify(name, self);
  }
  if (self.is(Kind::Markup)) throw unsupported_method(self, name);
  if (name.ends_with("split")) {
    const auto [separator, most] = arguments.bind(0, "sep", "maxsplit");
    return list_of(
        split(text, optional_text(separator), most ? most->index() : -1, name[0] == 'r'));
  }
  if (name == "splitlines") {
    return list_of(split_lines(text, is_set(arguments.bind(0, "keepends")[0])));
  }
  if (name == "replace") {
    const auto [from, to, most] = arguments.bind(2, "", "", "");
    return replace(text, from->text().view(), to->text(), most ? most->index() : -1);
  }
  if (name == "join") {
    const Values items = iterate(*arguments.bind(1, "")[0]);
    Text result;
    for (const Value& item : items) {
      if (&item != items.data()) result.append(text);
      result.append(item.text());
    }
    return result;
  }
  if (name.starts_with("remove")) {
    const auto [given] = arguments.bind(1, "");
    const std::string_view part = given->text().view();
    if (name == "removeprefix") return text.part(text.view().starts_with(part) ? part.size() : 0);
    return text.part(0, text.size() - (text.view().ends_with(part) ? part.size() : 0));
  }
  if (name.ends_with("partition")) {
    return partition(text, arguments.bind(1, "")[0]->text(), name[0] == 'r');
  }
  if (name == "format") return brace_format(text, arguments);
  if (is_among(name, "ljust rjust center zfill")) return padded(name, self, arguments);
  throw unsupported_method(self, name);
}

Value dict_method(std::string_view name, const Value& self, const Arguments& arguments) {
  const Entries& entries = self.entries();
  if (name == "get") {
    const auto [key, otherwise] = arguments.bind(1, "", "");
    const Value* found = find_entry(entries, *key);
    return found != nullptr ? *found : otherwise.value_or(Value());
  }
  if (name == "fromkeys") throw unsupported_method(self, name);
  arguments.bind(0);
  if (name == "copy") return entries;
  if (name == "items") return Value::view("dict_items", pairs_of(entries));
  if (name == "keys") return Value::view("dict_keys", iterate(self));
  Values values;
  for (const Entry& entry : entries) values.push_back(entry.value);
  return Value::view("dict_values", std::move(values));
}

Value list_method(std::string_view name, const Value& self, const Arguments& arguments) {
  const Values& items = self.items();
  if (name == "copy") {
    arguments.bind(0);
    return items;
  }
  const Value wanted = *arguments.bind(1, "")[0];
  const auto is_wanted = [&](const Value& item) { return equal(item, wanted); };
  if (name == "count") return int64_t{std::ranges::count_if(items, is_wanted)};
  const auto found = std::ranges::find_if(items, is_wanted);
  if (found == items.end()) throw Fault("the list does not have this item");
  return int64_t{found - items.begin()};
}

}  // namespace

bool is_among(std::string_view word, std::string_view words) {
  if (word.empty() || word.size() > words.size() || word.find(' ') != word.npos) return false;
  for (size_t at = words.find(word); at != words.npos; at = words.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' '))
      return true;
  }
  return false;
}

std::optional<Value> python_attribute(Heap& heap, const Value& value, std::string_view name) {
  if (is_among(name, rare_attributes_of(value))) throw unsupported_method(value, name);
  if (value.is(Kind::Object)) return value.object().attribute(name);
  if ((value.is(Kind::Dict) && is_among(name, kDictChanges)) ||
      (value.is(Kind::List) && is_among(name, kListChanges))) {
    return Value::undefined(
        fmt::format("a template may not change a {} with `{}`", value.type_name(), name));
  }
  decltype(&list_method) method = nullptr;
  if (value.is_text() && is_among(name, kStringMethods)) method = string_method;
  if (value.is(Kind::Dict) && is_among(name, kDictMethods)) method = dict_method;
  if (value.is_indexed() && is_among(name, "count index")) method = list_method;
  if (value.is(Kind::List) && name == "copy") method = list_method;
  if (method == nullptr) return std::nullopt;
  return heap.function([method, value, name = std::string(name)](const Arguments& arguments) {
    return method(name, value, arguments);
  });
}

}  // namespace logos::jinja
