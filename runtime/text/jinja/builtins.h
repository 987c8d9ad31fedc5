// What a template can call: Python's methods, and Jinja's filters, tests and global functions.
#pragma once

#include "runtime/text/jinja/value.h"

namespace logos::jinja {

/// A method of `value`, or an attribute of an object. One that the sandbox forbids is undefined.
std::optional<Value> python_attribute(Heap& heap, const Value& value, std::string_view name);

/// Whether Jinja has one of this name, which need not be implemented here.
bool is_filter(std::string_view name);
bool is_test(std::string_view name);

Value apply_filter(Heap& heap, std::string_view name, const Value& value,
                   const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);

Entries global_functions(Heap& heap);

/// The only value that a template can change.
class Namespace final : public Object {
 public:
  explicit Namespace(Entries given) : entries(std::move(given)) {}
  std::string_view type_name() const override { return "namespace"; }
  std::optional<Value> attribute(std::string_view name) override;

  Entries entries;
};

/// `words` has a space between each two.
bool is_among(std::string_view word, std::string_view words);

/// For a parameter whose default is None.
inline bool is_given(const std::optional<Value>& value) { return value && !value->is(Kind::None); }
inline bool is_set(const std::optional<Value>& flag) { return flag && flag->is_true(); }

}  // namespace logos::jinja
