// Jinja's tests and global functions, and the two functions that transformers adds.
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"

namespace logos::jinja {
namespace {

struct Comparison {
  std::string_view names;
  std::string_view symbol;
};

constexpr auto kComparisons = std::to_array<Comparison>({{"== eq equalto", "=="},
                                                         {"!= ne", "!="},
                                                         {"< lt lessthan", "<"},
                                                         {"<= le", "<="},
                                                         {"> gt greaterthan", ">"},
                                                         {">= ge", ">="},
                                                         {"in", "in"}});

bool leaves(const Value& value, const Value& divisor, int64_t remainder) {
  return equal(arithmetic("%", value, divisor), remainder);
}

struct Test {
  std::string_view name;
  bool (*holds)(const Value&);
};

constexpr auto kTests = std::to_array<Test>({
    {"defined", [](const Value& value) { return !value.is(Kind::Undefined); }},
    {"undefined", [](const Value& value) { return value.is(Kind::Undefined); }},
    {"none", [](const Value& value) { return value.is(Kind::None); }},
    {"string", [](const Value& value) { return value.is_text(); }},
    {"mapping", [](const Value& value) { return value.is(Kind::Dict); }},
    {"boolean", [](const Value& value) { return value.is(Kind::Bool); }},
    {"true", [](const Value& value) { return value.is(Kind::Bool) && value.is_true(); }},
    {"false", [](const Value& value) { return value.is(Kind::Bool) && !value.is_true(); }},
    {"integer", [](const Value& value) { return value.is(Kind::Int); }},
    {"float", [](const Value& value) { return value.is(Kind::Float); }},
    {"number", [](const Value& value) { return value.is_number(); }},
    {"escaped", [](const Value& value) { return value.is(Kind::Markup); }},
    {"odd", [](const Value& value) { return leaves(value, int64_t{2}, 1); }},
    {"even", [](const Value& value) { return leaves(value, int64_t{2}, 0); }},
    {"lower", [](const Value& value) { return is_lower(str_of(value).view()); }},
    {"upper", [](const Value& value) { return is_upper(str_of(value).view()); }},
    {"filter", [](const Value& value) { return is_filter(value.text().view()); }},
    {"test", [](const Value& value) { return is_test(value.text().view()); }},
    {"callable",
     [](const Value& value) {
       return value.is(Kind::Undefined) || (value.is(Kind::Object) && value.object().is_callable());
     }},
    {"sequence",
     [](const Value& value) {
       return value.is_text() || value.is_indexed() || value.is(Kind::Dict) ||
              value.is(Kind::Undefined);
     }},
    {"iterable",
     [](const Value& value) {
       return value.is_text() || value.has_items() || value.is(Kind::Dict) ||
              value.is(Kind::Undefined) || value.type_name() == "loop";
     }},
});

Value range(const Arguments& arguments) {
  constexpr size_t kLongest = 100'000;  // The sandbox's own limit.
  const auto [first, second, third] = arguments.bind(1, "", "", "");
  const Integer stop = (second ? second : first)->integer();
  const Integer step = third ? third->integer() : 1;
  if (step == 0) throw Fault("a range has a step of 0");
  Values items;
  for (Integer at = second ? first->integer() : 0; step > 0 ? at < stop : at > stop; at += step) {
    if (items.size() == kLongest) throw Fault("a range has more than 100000 items");
    items.emplace_back(at);
  }
  return {std::move(items), Kind::Range};
}

Entries entries_from(const Arguments& arguments) {
  const auto [source] = Arguments{arguments.positional}.bind(0, "");
  Entries entries;
  if (source && source->is(Kind::Dict)) {
    entries = source->entries();
  } else if (source) {
    source->require_defined();
    for (const Value& item : iterate(*source)) {
      const Values pair = iterate(item);
      if (pair.size() != 2) throw item.is_not("a key and a value");
      set_entry(entries, pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) set_entry(entries, key, value);
  return entries;
}

Value strftime_now(const Arguments& arguments) {
  const Text pattern = arguments.bind(1, "format")[0]->text();
  const std::string_view source = pattern.view();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  Text out;
  size_t at = 0;
  while (const std::optional<size_t> start = find(source, "%", at)) {
    out.append(pattern, at, *start);
    const std::string code(source.substr(*start, source.substr(*start).starts_with("%-") ? 3 : 2));
    at = *start + code.size();
    // Python's `now()` has no time zone.
    if (code == "%z" || code == "%Z") continue;
    constexpr std::string_view kCodes = "aAbBcCdDeFgGhHIjklmMnpRStTuUVwWxXyY%";
    if (code.size() < 2 || kCodes.find(code.back()) == kCodes.npos) {
      throw unsupported(fmt::format("the date format {:?}", code));
    }
    std::array<char, 64> field{};
    out.append({field.data(), std::strftime(field.data(), field.size(), code.c_str(), &local)},
               pattern.origin_at(*start));
  }
  out.append(pattern, at);
  return out;
}

Value raise_exception(const Arguments& arguments) {
  throw Fault(fmt::format("the template refuses this conversation: {}",
                          str_of(*arguments.bind(1, "message")[0]).view()));
}

Value joiner(Heap& heap, const Arguments& arguments) {
  const Value separator = arguments.bind(0, "sep")[0].value_or(Text(", "));
  return heap.function([separator, is_used = false](const Arguments& none) mutable {
    none.bind(0);
    return std::exchange(is_used, true) ? separator : Value(Text());
  });
}

}  // namespace

std::optional<Value> Namespace::attribute(std::string_view name) {
  // The sandbox hides whatever Python would call private.
  const Value* found = name.starts_with('_') ? nullptr : find_entry(entries, name);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

bool is_test(std::string_view name) {
  return is_among(name, "divisibleby sameas") ||
         std::ranges::find(kTests, name, &Test::name) != kTests.end() ||
         std::ranges::any_of(kComparisons,
                             [&](const Comparison& each) { return is_among(name, each.names); });
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  spend();
  if (const auto test = std::ranges::find(kTests, name, &Test::name); test != kTests.end()) {
    arguments.bind(0);
    return test->holds(value);
  }
  if (name == "divisibleby") return leaves(value, *arguments.bind(1, "num")[0], 0);
  if (name == "sameas") return value.is_same_as(*arguments.bind(1, "other")[0]);
  for (const auto& [names, symbol] : kComparisons) {
    if (is_among(name, names)) return holds(symbol, value, *arguments.bind(1, "")[0]);
  }
  throw Fault(fmt::format("there is no test `{}`", name));
}

Entries global_functions(Heap& heap) {
  Entries functions;
  const auto add = [&](std::string_view name, std::function<Value(const Arguments&)> body) {
    functions.push_back({Text(name), heap.function(std::move(body))});
  };
  add("range", range);
  add("dict", entries_from);
  add("raise_exception", raise_exception);
  add("strftime_now", strftime_now);
  add("joiner", [&heap](const Arguments& arguments) { return joiner(heap, arguments); });
  add("namespace", [&heap](const Arguments& arguments) {
    return heap.make<Namespace>(entries_from(arguments));
  });
  for (const char* name : {"cycler", "lipsum"}) {
    add(name, [name](const Arguments&) -> Value { throw unsupported(fmt::format("`{}`", name)); });
  }
  return functions;
}

}  // namespace logos::jinja
