// Jinja's filters, with transformers' `tojson` in place of Jinja's own.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"

namespace logos::jinja {
namespace {

constexpr std::string_view kNotImplemented =
    "batch filesizeformat groupby pprint random slice striptags urlencode urlize wordcount "
    "wordwrap xmlattr";

/// One use of a filter.
struct Use {
  Heap& heap;
  std::string_view name;
  const Value& value;
  const Arguments& arguments;

  /// The value as a string, which stays safe if it was.
  Value string() const { return value.is_text() ? value : Value(str_of(value)); }

  Value call_method(std::string_view method, Values given) const {
    Heap methods;
    return attribute_of(methods, string(), method).object().call({std::move(given)});
  }

  /// `path` is an index, or names and indices with dots between them.
  Value follow(Value item, const std::optional<Value>& path,
               const std::optional<Value>& otherwise = {}) const {
    if (!is_given(path)) return item;
    const auto step = [&](const Value& key) {
      item = item_of(heap, item, key);
      if (is_given(otherwise) && item.is(Kind::Undefined)) item = *otherwise;
    };
    if (!path->is_text()) {
      step(*path);
      return item;
    }
    for (const Text& part : split(path->text(), ".", -1, false)) {
      const std::string name(part.view());
      const bool is_index = !name.empty() && name.find_first_not_of("0123456789") == name.npos;
      step(is_index ? Value(int64_t{std::strtoll(name.c_str(), nullptr, 10)}) : Value(part));
    }
    return item;
  }

  Value sort_key(const Value& item, const std::optional<Value>& path, bool keeps_case) const {
    const Value key = follow(item, path);
    return key.is_text() && !keeps_case ? with_casing(key.text(), Casing::Lower) : key;
  }
};

Value sorted(Entries keyed, bool is_reversed) {
  std::ranges::stable_sort(keyed, [&](const Entry& left, const Entry& right) {
    return is_reversed ? compare(right.key, left.key) < 0 : compare(left.key, right.key) < 0;
  });
  Values items;
  for (const Entry& entry : keyed) items.push_back(entry.value);
  return items;
}

Value sort(const Use& use) {
  const auto [reverse, keeps_case, paths] =
      use.arguments.bind(0, "reverse", "case_sensitive", "attribute");
  Entries keyed;
  for (const Value& item : iterate(use.value)) {
    Values key;
    if (paths && paths->is_text()) {
      for (const Text& path : split(paths->text(), ",", -1, false)) {
        key.push_back(use.sort_key(item, path, is_set(keeps_case)));
      }
    } else {
      key.push_back(use.sort_key(item, paths, is_set(keeps_case)));
    }
    keyed.push_back({std::move(key), item});
  }
  return sorted(std::move(keyed), is_set(reverse));
}

Value dictsort(const Use& use) {
  const auto [keeps_case, by, reverse] = use.arguments.bind(0, "case_sensitive", "by", "reverse");
  const std::string_view side = by ? by->text().view() : "key";
  if (side != "key" && side != "value") throw Fault("`dictsort` sorts by \"key\" or \"value\"");
  Entries keyed;
  for (const Value& pair : pairs_of(use.value.entries())) {
    keyed.push_back({use.sort_key(pair, int64_t{side == "value"}, is_set(keeps_case)), pair});
  }
  return sorted(std::move(keyed), is_set(reverse));
}

Value unique(const Use& use) {
  const auto [keeps_case, path] = use.arguments.bind(0, "case_sensitive", "attribute");
  Entries seen;
  Values items;
  for (const Value& item : iterate(use.value)) {
    set_entry(seen, use.sort_key(item, path, is_set(keeps_case)), {});
    if (seen.size() > items.size()) items.push_back(item);
  }
  return {std::move(items), Kind::Generator};
}

Value extreme(const Use& use) {
  const auto [keeps_case, path] = use.arguments.bind(0, "case_sensitive", "attribute");
  std::optional<Entry> best;
  for (const Value& item : iterate(use.value)) {
    const Value key = use.sort_key(item, path, is_set(keeps_case));
    if (!best || holds(use.name == "min" ? "<" : ">", key, best->key)) best = {key, item};
  }
  return best ? best->value : Value::undefined("the sequence is empty");
}

Value sum(const Use& use) {
  const auto [path, start] = use.arguments.bind(0, "attribute", "start");
  Value total = start.value_or(int64_t{0});
  if (total.is_text()) throw total.is_not("the start of a sum");
  for (const Value& item : iterate(use.value)) {
    total = arithmetic("+", total, use.follow(item, path));
    // Python's result depends on its version, which may compensate for rounding.
    if (total.is(Kind::Float)) throw unsupported("`sum` for floats");
  }
  return total;
}

/// The arguments that are left for a test or a filter, after the first `count`.
Arguments after(const Arguments& arguments, size_t count) {
  return {{arguments.positional.begin() + static_cast<int64_t>(count), arguments.positional.end()},
          arguments.named};
}

Value map(const Use& use) {
  const Values& given = use.arguments.positional;
  Values items = use.value.is_true() ? iterate(use.value) : Values();
  for (Value& item : items) {
    if (given.empty()) {
      const auto [path, otherwise] = use.arguments.bind(1, "attribute", "default");
      item = use.follow(item, path, otherwise);
    } else {
      item = apply_filter(use.heap, given[0].text().view(), item, after(use.arguments, 1));
    }
  }
  return {std::move(items), Kind::Generator};
}

Value select(const Use& use) {
  const Values& given = use.arguments.positional;
  const size_t test = use.name.ends_with("attr") ? 1 : 0;
  if (given.size() < test) throw Fault(fmt::format("`{}` needs an attribute", use.name));
  Values items = use.value.is_true() ? iterate(use.value) : Values();
  std::erase_if(items, [&](const Value& item) {
    const Value tested = test == 1 ? use.follow(item, given[0]) : item;
    const bool passes = given.size() == test ? tested.is_true()
                                             : apply_test(given[test].text().view(), tested,
                                                          after(use.arguments, test + 1));
    return passes == use.name.starts_with("reject");
  });
  return {std::move(items), Kind::Generator};
}

Value join(const Use& use) {
  const auto [separator, path] = use.arguments.bind(0, "d", "attribute");
  const Text between = separator ? str_of(*separator) : Text();
  const Values items = iterate(use.value);
  Text text;
  for (const Value& item : items) {
    if (&item != items.data()) text.append(between);
    text.append(str_of(use.follow(item, path)));
  }
  return text;
}

Value first(const Use& use) {
  const Values items = iterate(use.value, 1);
  return items.empty() ? Value::undefined("the sequence has no first item") : items.front();
}

Value last(const Use& use) {
  if (use.value.is(Kind::Generator)) throw use.value.is_not("a list");
  if (!use.value.is_true() && length_of(use.value) == 0) {
    return Value::undefined("the sequence has no last item");
  }
  const bool has_index = use.value.is_text() || use.value.is_indexed();
  return has_index ? item_of(use.heap, use.value, int64_t{-1}) : iterate(use.value).back();
}

Value reverse(const Use& use) {
  if (use.value.is_text()) return slice_of(use.value, {}, {}, int64_t{-1});
  Values items = iterate(use.value);
  std::ranges::reverse(items);
  return {std::move(items), use.value.is(Kind::Generator) ? Kind::List : Kind::Generator};
}

Value items(const Use& use) {
  const bool is_missing = use.value.is(Kind::Undefined);
  return {is_missing ? Values() : pairs_of(use.value.entries()), Kind::Generator};
}

Value or_default(const Use& use) {
  const auto [otherwise, replaces_false] = use.arguments.bind(0, "default_value", "boolean");
  const bool is_kept =
      is_set(replaces_false) ? use.value.is_true() : !use.value.is(Kind::Undefined);
  return is_kept ? use.value : otherwise.value_or(Text());
}

Text indentation(const Value& width) {
  if (width.is(Kind::Markup)) throw unsupported("indenting with a safe string");
  return width.is_text() ? width.text() : repeat(Text(" "), width.index());
}

Value tojson(const Use& use) {
  const auto [is_ascii, indent, separators, sorts_keys] =
      use.arguments.bind(0, "ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.is_ascii = is_set(is_ascii), .sorts_keys = is_set(sorts_keys)};
  if (is_given(indent)) {
    style.indent = indentation(*indent);
    style.item_separator = Text(",");
  }
  if (is_given(separators)) {
    const Values both = iterate(*separators);
    if (both.size() != 2) throw separators->is_not("two separators");
    style.item_separator = both[0].text();
    style.key_separator = both[1].text();
  }
  return json_of(use.value, style);
}

Value indent(const Use& use) {
  const auto [width, indents_first, indents_blank] =
      use.arguments.bind(0, "width", "first", "blank");
  const Text margin = indentation(width.value_or(int64_t{4}));
  Text whole = use.value.text();
  whole.append("\n");
  const Texts lines = split_lines(whole, false);
  Text text = is_set(indents_first) ? margin : Text();
  for (const Text& line : lines) {
    if (&line != lines.data()) {
      text.append("\n");
      if (!line.empty() || is_set(indents_blank)) text.append(margin);
    }
    text.append(line);
  }
  return {std::move(text), use.value.kind()};
}

/// Unlike Python's method, this starts a word only after white space, a hyphen or a bracket.
Value title(const Use& use) {
  const Text whole = str_of(use.value);
  const MeteredVector<Letter> letters = letters_of(whole.view());
  const auto is_gap = [](const Letter& letter) {
    constexpr std::u32string_view kMarks = U"-({[<";
    return is_space(letter.code_point) || kMarks.find(letter.code_point) != kMarks.npos;
  };
  Text text;
  for (auto start = letters.begin(); start != letters.end();) {
    const auto end = is_gap(*start) ? start + 1 : std::find_if(start, letters.end(), is_gap);
    text.append(with_casing(whole.part(start->start, start->end), Casing::Upper));
    text.append(with_casing(whole.part(start->end, end[-1].end), Casing::Lower));
    start = end;
  }
  return text;
}

Value replace_text(const Use& use) {
  const auto [from, to, most] = use.arguments.bind(2, "old", "new", "count");
  return replace(str_of(use.value), str_of(*from).view(), str_of(*to),
                 is_given(most) ? most->index() : -1);
}

Value truncate(const Use& use) {
  const auto [length, cuts_words, given_end, leeway] =
      use.arguments.bind(0, "length", "killwords", "end", "leeway");
  const Value end = given_end.value_or(Text("..."));
  const int64_t most = length ? length->index() : 255;
  const int64_t slack = is_given(leeway) ? leeway->index() : 5;
  if (most < length_of(end) || slack < 0) throw Fault("`truncate` has too small a length");
  if (length_of(use.value) <= most + slack) return use.value;
  Value kept = slice_of(use.value, {}, most - length_of(end), {});
  if (!is_set(cuts_words)) kept = {split(kept.text(), " ", 1, true)[0], kept.kind()};
  return arithmetic("+", kept, end);
}

Value format(const Use& use) {
  const auto& [positional, named] = use.arguments;
  if (!positional.empty() && !named.empty()) throw Fault("`format` has both kinds of argument");
  return arithmetic("%", use.string(),
                    named.empty() ? Value(positional, Kind::Tuple) : Value(named));
}

/// As Python's `int`, or else its `float`, reads it. Nothing if the text is not a number.
std::optional<Value> number_in(const Text& text) {
  std::string word;
  const std::string_view source = stripped(text.view(), Ends::Both);
  const auto is_digit_at = [&](size_t at) {
    return at < source.size() && source[at] >= '0' && source[at] <= '9';
  };
  for (const auto& [code_point, start, end] : letters_of(source)) {
    if (code_point >= 0x80 && is_decimal(code_point)) throw unsupported("digits beyond ASCII");
    if (code_point == '_' && is_digit_at(size_t{start} - 1) && is_digit_at(end)) continue;
    if (code_point >= 0x80 || code_point <= ' ') return std::nullopt;
    word += static_cast<char>(code_point);
  }
  if (word.empty() || word.find_first_of("xX(") != word.npos) return std::nullopt;
  char* end = nullptr;
  const double real = std::strtod(word.c_str(), &end);
  if (*end != 0) return std::nullopt;
  if (word.find_first_not_of("+-0123456789") != word.npos || real == 0) return real;
  truncated(real);
  Integer whole = 0;
  for (const char digit : word) whole = digit < '0' ? 0 : whole * 10 + (digit - '0');
  return real < 0 ? -whole : whole;
}

Value to_number(const Use& use) {
  const bool is_int = use.name == "int";
  const auto [otherwise, base] = use.arguments.bind(0, "default", "base");
  if (base && (!is_int || base->index() != 10)) throw unsupported("a base other than 10");
  use.value.require_defined();
  const std::optional<Value> number = use.value.is_text() ? number_in(use.value.text()) : use.value;
  if (number && number->is_number()) {
    if (!is_int) return number->real();
    if (number->is_integer()) return number->integer();
    if (!std::isnan(number->real())) return truncated(number->real());
  }
  return otherwise.value_or(is_int ? Value(int64_t{0}) : Value(0.0));
}

Value round_number(const Use& use) {
  const auto [precision, given_method] = use.arguments.bind(0, "precision", "method");
  const std::string_view method = given_method ? given_method->text().view() : "common";
  const int64_t digits = precision ? precision->index() : 0;
  if (digits < 0 || digits > 15) throw unsupported("`round` to a precision outside 0 to 15");
  if (method == "common") {
    if (use.value.is_integer()) return use.value.integer();
    return std::strtod(fmt::format("{:.{}f}", use.value.real(), digits).c_str(), nullptr);
  }
  if (method != "ceil" && method != "floor") throw Fault("`round` has an unknown method");
  const Value scale = arithmetic("**", int64_t{10}, digits);
  const double scaled = use.value.real() * scale.real();
  return arithmetic("/", truncated(method == "ceil" ? std::ceil(scaled) : std::floor(scaled)),
                    scale);
}

Value absolute(const Use& use) {
  if (use.value.is(Kind::Float)) return std::abs(use.value.real());
  return std::max(use.value.integer(), -use.value.integer());
}

Value escape(const Use& use) {
  if (use.value.is(Kind::Markup) && use.name != "forceescape") return use.value;
  return {html_escaped(str_of(use.value)), Kind::Markup};
}

Value attr(const Use& use) {
  const auto [name] = use.arguments.bind(1, "name");
  use.value.require_defined();
  return python_attribute(use.heap, use.value, name->text().view())
      .value_or(Value::undefined("there is no such attribute"));
}

Value trim(const Use& use) {
  return use.call_method("strip", {use.arguments.bind(0, "chars")[0].value_or(Value())});
}

Value center(const Use& use) {
  return use.call_method("center", {use.arguments.bind(0, "width")[0].value_or(int64_t{80})});
}

struct Filter {
  std::string_view names;
  Value (*apply)(const Use&);
  bool takes_arguments = true;
};

constexpr auto kFilters = std::to_array<Filter>({
    {"trim", trim},
    {"tojson", tojson},
    {"length count", [](const Use& use) { return Value(length_of(use.value)); }, false},
    {"string", [](const Use& use) { return use.string(); }, false},
    {"list", [](const Use& use) { return Value(iterate(use.value)); }, false},
    {"safe", [](const Use& use) { return Value(str_of(use.value), Kind::Markup); }, false},
    {"lower upper capitalize", [](const Use& use) { return use.call_method(use.name, {}); }, false},
    {"default d", or_default},
    {"items", items, false},
    {"join", join},
    {"select reject selectattr rejectattr", select},
    {"map", map},
    {"first", first, false},
    {"last", last, false},
    {"replace", replace_text},
    {"dictsort", dictsort},
    {"sort", sort},
    {"unique", unique},
    {"reverse", reverse, false},
    {"min max", extreme},
    {"sum", sum},
    {"int float", to_number},
    {"round", round_number},
    {"abs", absolute, false},
    {"indent", indent},
    {"title", title, false},
    {"center", center},
    {"truncate", truncate},
    {"format", format},
    {"escape e forceescape", escape, false},
    {"attr", attr},
});

const Filter* filter_named(std::string_view name) {
  for (const Filter& filter : kFilters) {
    if (is_among(name, filter.names)) return &filter;
  }
  return nullptr;
}

}  // namespace

bool is_filter(std::string_view name) {
  return filter_named(name) != nullptr || is_among(name, kNotImplemented);
}

Value apply_filter(Heap& heap, std::string_view name, const Value& value,
                   const Arguments& arguments) {
  const Descent descent;
  if (const Filter* filter = filter_named(name)) {
    if (!filter->takes_arguments) arguments.bind(0);
    return filter->apply({heap, name, value, arguments});
  }
  if (is_filter(name)) throw unsupported(fmt::format("the filter `{}`", name));
  throw Fault(fmt::format("there is no filter `{}`", name));
}

}  // namespace logos::jinja
