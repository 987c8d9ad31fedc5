#include "runtime/text/jinja/operators.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/printing.h"

namespace logos::jinja {
namespace {

/// Small enough that the sum of two fits an Integer.
constexpr Integer kMostInteger = Integer{1} << 120;

Integer checked(Integer number, bool overflows = false) {
  if (!overflows && number < kMostInteger && number > -kMostInteger) return number;
  throw unsupported("integers of more than 120 bits");
}

Integer product(Integer left, Integer right) {
  const double estimate = static_cast<double>(left) * static_cast<double>(right);
  checked(0, std::abs(estimate) > 0x1p121);
  return checked(left * right);
}

Value real_arithmetic(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "**") {
    const double power = std::pow(left, right);
    if (!std::isfinite(power)) throw Fault("a power is not a finite real number");
    return power;
  }
  if (right == 0) throw Fault("division by zero");
  if (symbol == "/") return left / right;
  const double rest = std::fmod(left, right);
  const bool wraps = rest != 0 && (rest < 0) != (right < 0);
  if (symbol == "%") return wraps ? rest + right : std::copysign(rest, right);
  const double quotient = (left - rest) / right - (wraps ? 1 : 0);
  if (quotient == 0) return std::copysign(0.0, left / right);
  return std::floor(quotient) + (quotient - std::floor(quotient) > 0.5 ? 1 : 0);
}

Value integer_arithmetic(std::string_view symbol, Integer left, Integer right) {
  if (symbol == "+") return checked(left + right);
  if (symbol == "-") return checked(left - right);
  if (symbol == "*") return product(left, right);
  if (symbol == "/" && std::max({left, -left, right, -right}) > Integer{1} << 53) {
    throw unsupported("`/` for integers of more than 53 bits");
  }
  if (symbol == "/" || (symbol == "**" && right < 0)) {
    return real_arithmetic(symbol, static_cast<double>(left), static_cast<double>(right));
  }
  if (symbol == "**") {
    Integer power = 1;
    for (; right > 0; --right) {
      spend();
      power = product(power, left);
    }
    return power;
  }
  if (right == 0) throw Fault("division by zero");
  const bool wraps = left % right != 0 && (left < 0) != (right < 0);
  return symbol == "%" ? left % right + (wraps ? right : 0) : left / right - (wraps ? 1 : 0);
}

Value joined_strings(const Value& left, const Value& right) {
  const Kind kind = left.is(Kind::Markup) ? Kind::Markup : right.kind();
  Text text = left.is(kind) ? left.text() : html_escaped(left.text());
  if (right.is(kind)) {
    text.append(right.text());
  } else {
    text.append(html_escaped(right.text()));
  }
  return {std::move(text), kind};
}

bool can_grow(const Value& value) {
  return value.is_text() || value.is(Kind::List) || value.is(Kind::Tuple);
}

Value repeated(const Value& value, int64_t times) {
  if (value.is_text()) return {repeat(value.text(), times), value.kind()};
  Values items;
  for (; times > 0 && !value.items().empty(); --times) {
    spend(value.items().size());
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return {std::move(items), value.kind()};
}

std::optional<Value> item_at(const Value& value, int64_t index) {
  const int64_t length = length_of(value);
  if (index < -length || index >= length) return std::nullopt;
  if (index < 0) index += length;
  return value.is_text() ? slice_of(value, index, index + 1, {}) : value.items()[index];
}

Value missing(const Value& value, std::string_view name) {
  return Value::undefined(fmt::format("a value of type {} has no `{}`", value.type_name(), name));
}

}  // namespace

Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") {
    Text text = str_of(left);
    text.append(str_of(right));
    return text;
  }
  if (symbol == "%" && left.is(Kind::String)) return percent_format(left.text(), right);
  if (symbol == "%" && left.is(Kind::Markup)) throw unsupported("formatting with a safe string");
  left.require_defined();
  right.require_defined();
  if (left.is_integer() && right.is_integer()) {
    return integer_arithmetic(symbol, left.integer(), right.integer());
  }
  if (left.is_number() && right.is_number()) {
    return real_arithmetic(symbol, left.real(), right.real());
  }
  if (symbol == "+" && left.is_text() && right.is_text()) return joined_strings(left, right);
  if (symbol == "+" && can_grow(left) && left.kind() == right.kind()) {
    Values items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return {std::move(items), left.kind()};
  }
  if (symbol == "*" && can_grow(left) && right.is_integer()) return repeated(left, right.index());
  if (symbol == "*" && can_grow(right) && left.is_integer()) return repeated(right, left.index());
  throw Fault(fmt::format("`{}` does not take values of type {} and {}", symbol, left.type_name(),
                          right.type_name()));
}

Value negated(const Value& value) {
  return value.is_integer() ? Value(-value.integer()) : Value(-value.real());
}

bool holds(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return equal(left, right) == (symbol == "==");
  if (symbol.ends_with("in")) return contains(right, left) == (symbol == "in");
  const std::partial_ordering order = compare(left, right);
  return (symbol[0] == '<' ? order < 0 : order > 0) || (symbol.ends_with('=') && order == 0);
}

Integer truncated(double number) {
  if (!std::isfinite(number)) throw Fault("a number that is not finite is used as an integer");
  checked(0, std::abs(number) >= 0x1p120);
  return static_cast<Integer>(number);
}

Value attribute_of(Heap& heap, const Value& value, std::string_view name) {
  value.require_defined();
  if (std::optional<Value> found = python_attribute(heap, value, name)) return *found;
  const Value* item = value.is(Kind::Dict) ? find_entry(value.entries(), name) : nullptr;
  return item != nullptr ? *item : missing(value, name);
}

Value item_of(Heap& heap, const Value& value, const Value& key) {
  value.require_defined();
  if (value.is(Kind::Dict) && !key.is(Kind::List) && !key.is(Kind::Dict)) {
    if (const Value* item = find_entry(value.entries(), key)) return *item;
  }
  if (key.is_integer() && (value.is_text() || value.is_indexed())) {
    if (std::optional<Value> item = item_at(value, key.index())) return *item;
  }
  if (!key.is_text()) return missing(value, key.is_number() ? repr_of(key).view() : "such item");
  std::optional<Value> found = python_attribute(heap, value, key.text().view());
  return found ? *found : missing(value, key.text().view());
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!value.is_text() && !value.is_indexed()) throw value.is_not("a list or a string");
  const int64_t stride = step.is(Kind::None) ? 1 : step.index();
  if (stride == 0) throw Fault("a slice has a step of 0");
  const int64_t length = length_of(value);
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = length + lowest;
  const auto bound = [&](const Value& given, bool is_low) {
    if (given.is(Kind::None)) return is_low ? lowest : highest;
    return std::clamp(given.index() + (given.index() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride > 0);
  const int64_t end = bound(stop, stride < 0);
  const auto is_inside = [&](int64_t at) { return stride > 0 ? at < end : at > end; };
  if (!value.is_text()) {
    Values items;
    for (int64_t at = first; is_inside(at); at += stride) items.push_back(value.items()[at]);
    return {std::move(items), value.kind()};
  }
  if (!is_inside(first)) return {Text(), value.kind()};
  const Text& whole = value.text();
  if (stride == 1 && std::cmp_equal(length, whole.size())) {
    return {whole.part(first, end), value.kind()};
  }
  const MeteredVector<Letter> letters = letters_of(whole.view());
  if (stride == 1) return {whole.part(letters[first].start, letters[end - 1].end), value.kind()};
  Text text;
  for (int64_t at = first; is_inside(at); at += stride) {
    text.append(whole, letters[at].start, letters[at].end);
  }
  return {std::move(text), value.kind()};
}

}  // namespace logos::jinja
