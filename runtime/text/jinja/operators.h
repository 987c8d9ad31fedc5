// Arithmetic, comparisons, attributes and subscripts.
#pragma once

#include "runtime/text/jinja/value.h"

namespace logos::jinja {

/// `symbol` is one of + - * / // % ** ~.
Value arithmetic(std::string_view symbol, const Value& left, const Value& right);
Value negated(const Value& value);

/// `symbol` is one of == != < <= > >=, "in" or "not in".
bool holds(std::string_view symbol, const Value& left, const Value& right);

/// The whole part of a finite number.
Integer truncated(double number);

/// `value.name` prefers a method to an item of that name, and `value[key]` prefers the item.
Value attribute_of(Heap& heap, const Value& value, std::string_view name);
Value item_of(Heap& heap, const Value& value, const Value& key);

/// Each bound may be None.
Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace logos::jinja
