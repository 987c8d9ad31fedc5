// Values as text, as Python writes them. What comes from a string keeps its origin.
#pragma once

#include "runtime/text/jinja/value.h"

namespace logos::jinja {

Text str_of(const Value& value);
Text repr_of(const Value& value);

/// The arguments of Python's `json.dumps`.
struct JsonStyle {
  bool is_ascii = false;
  std::optional<Text> indent{};
  Text item_separator{", "};
  Text key_separator{": "};
  bool sorts_keys = false;
};

Text json_of(const Value& value, const JsonStyle& style);

/// `pattern % values` and `pattern.format(...)`.
Text percent_format(const Text& pattern, const Value& values);
Text brace_format(const Text& pattern, const Arguments& arguments);

}  // namespace logos::jinja
