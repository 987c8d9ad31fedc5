#include "runtime/text/jinja/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/diagnostic.h"

namespace logos::jinja {
namespace {

using Shared = std::shared_ptr<const void>;

/// Values are freed by recursion, so their nesting is limited when they are made.
uint8_t nesting_around(uint8_t inner) {
  if (inner < kMostNesting) return inner + 1;
  throw Fault(fmt::format("lists and dicts are nested more than {} deep", kMostNesting));
}

class Function final : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> body) : body_(std::move(body)) {}
  std::string_view type_name() const override { return "function"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return body_(arguments); }

 private:
  std::function<Value(const Arguments&)> body_;
};

void require_hashable(const Value& key) {
  spend();
  if (key.is(Kind::List) || key.is(Kind::Dict) || key.is(Kind::View)) throw key.is_not("a key");
  if (key.is(Kind::Tuple)) std::ranges::for_each(key.items(), require_hashable);
}

/// Exact, though not every integer is a double.
std::partial_ordering compare_numbers(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  const std::partial_ordering order = left.real() <=> right.real();
  if (order != 0 || left.kind() == right.kind() || std::abs(left.real()) >= 0x1p127) return order;
  const auto whole = [](const Value& value) {
    return value.is_integer() ? value.integer() : static_cast<Integer>(value.real());
  };
  return whole(left) <=> whole(right);
}

}  // namespace

Value::Value(Text text, Kind kind) : kind_(kind), data_(make_metered<Text>(std::move(text))) {}

Value::Value(Values items, Kind kind) : kind_(kind) {
  spend(items.size());
  for (const Value& item : items) nesting_ = std::max(nesting_, item.nesting_);
  nesting_ = nesting_around(nesting_);
  data_ = make_metered<Sequence>(Sequence{std::move(items)});
}

Value::Value(Entries entries) : kind_(Kind::Dict) {
  spend(entries.size());
  for (const auto& [key, value] : entries) {
    nesting_ = std::max({nesting_, key.nesting_, value.nesting_});
  }
  nesting_ = nesting_around(nesting_);
  data_ = make_metered<Entries>(std::move(entries));
}

Value Value::undefined(std::string_view reason) { return {Text(reason), Kind::Undefined}; }

Value Value::view(std::string_view type, Values items) {
  Value result(std::move(items), Kind::View);
  result.data_ = make_metered<Sequence>(Sequence{result.items(), type});
  return result;
}

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  if (is_text()) return !text().empty();
  if (is(Kind::Generator) || is(Kind::Object)) return true;
  if (is(Kind::Dict)) return !entries().empty();
  return has_items() && !items().empty();
}

std::string_view Value::type_name() const {
  constexpr auto kNames =
      std::to_array<std::string_view>({"undefined", "None", "bool", "int", "float", "str", "Markup",
                                       "list", "tuple", "range", "", "generator", "dict"});
  if (is(Kind::Object)) return object().type_name();
  return is(Kind::View) ? sequence().view_type : kNames[static_cast<size_t>(kind_)];
}

Fault Value::is_not(std::string_view wanted) const {
  if (is(Kind::Undefined)) {
    return Fault(std::string(static_cast<const Text*>(std::get<Shared>(data_).get())->view()));
  }
  return Fault(fmt::format("a value of type {} is used as {}", type_name(), wanted));
}

void Value::require_defined() const {
  if (is(Kind::Undefined)) throw is_not("");
}

Integer Value::integer() const {
  if (!is_integer()) throw is_not("an integer");
  return std::get<Integer>(data_);
}

int64_t Value::index() const {
  constexpr Integer kFar = Integer{1} << 60;
  return static_cast<int64_t>(std::clamp(integer(), -kFar, kFar));
}

double Value::real() const {
  if (!is_number()) throw is_not("a number");
  return is_integer() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const Text& Value::text() const {
  if (!is_text()) throw is_not("a string");
  return *static_cast<const Text*>(std::get<Shared>(data_).get());
}

const Sequence& Value::sequence() const {
  if (!has_items()) throw is_not("a list");
  return *static_cast<const Sequence*>(std::get<Shared>(data_).get());
}

const Values& Value::items() const { return sequence().items; }

const Entries& Value::entries() const {
  if (!is(Kind::Dict)) throw is_not("a dict");
  return *static_cast<const Entries*>(std::get<Shared>(data_).get());
}

Object& Value::object() const {
  if (!is(Kind::Object)) throw is_not("a function");
  return *std::get<Object*>(data_);
}

bool Value::is_same_as(const Value& other) const {
  if (kind_ != other.kind_) return false;
  const bool may_be_shared = is(Kind::Int) || is(Kind::Float) || is_text() || is(Kind::Tuple);
  if (may_be_shared && equal(*this, other)) {
    throw unsupported(fmt::format("`sameas` for equal values of type {}", type_name()));
  }
  return data_ == other.data_;
}

const Value* find_entry(const Entries& entries, const Value& key) {
  require_hashable(key);
  for (const Entry& entry : entries) {
    if (equal(entry.key, key)) return &entry.value;
  }
  return nullptr;
}

const Value* find_entry(const Entries& entries, std::string_view key) {
  spend(entries.size() * (8 + key.size() / 16) / 32);
  for (const Entry& entry : entries) {
    if (entry.key.is_text() && entry.key.text().view() == key) return &entry.value;
  }
  return nullptr;
}

void set_entry(Entries& entries, Value key, Value value) {
  require_hashable(key);
  const auto found =
      std::ranges::find_if(entries, [&](const Entry& entry) { return equal(entry.key, key); });
  if (found == entries.end()) return entries.push_back({std::move(key), std::move(value)});
  found->value = std::move(value);
}

void Arguments::bind_into(std::span<std::optional<Value>> values,
                          std::span<const std::string_view> names, size_t required) const {
  if (positional.size() > values.size()) {
    throw Fault(fmt::format("a call has {} arguments, but may have only {}", positional.size(),
                            values.size()));
  }
  std::ranges::copy(positional, values.begin());
  for (const auto& [key, value] : named) {
    const std::string_view name = key.text().view();
    const size_t at = std::ranges::find(names, name) - names.begin();
    if (name.empty() || at == names.size() || values[at]) {
      throw Fault(fmt::format("a call has the unknown or repeated argument `{}`", name));
    }
    values[at] = value;
  }
  for (const std::optional<Value>& value : values.first(required)) {
    if (!value) throw Fault("a call lacks a required argument");
  }
}

Value Object::call(const Arguments& /*arguments*/) { throw Value(this).is_not("a function"); }

Value Heap::function(std::function<Value(const Arguments&)> body) {
  return make<Function>(std::move(body));
}

bool equal(const Value& left, const Value& right) {
  spend();
  if (left.is_number() && right.is_number()) return compare_numbers(left, right) == 0;
  if (left.is_text() && right.is_text()) {
    if (left.text().size() != right.text().size()) return false;
    spend_on_bytes(left.text().size());
    return left.text().view() == right.text().view();
  }
  if (left.kind() != right.kind()) return false;
  if (left.is_indexed()) return std::ranges::equal(left.items(), right.items(), equal);
  if (left.is(Kind::View)) throw unsupported("comparing the keys, values or items of dicts");
  if (!left.is(Kind::Dict)) return left.is(Kind::Undefined) || left.is_same_as(right);
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Entry& entry) {
           const Value* other = find_entry(right.entries(), entry.key);
           return other != nullptr && equal(entry.value, *other);
         });
}

std::partial_ordering compare(const Value& left, const Value& right) {
  spend();
  if (left.is_number() && right.is_number()) return compare_numbers(left, right);
  if (left.is_text() && right.is_text()) {
    spend_on_bytes(std::min(left.text().size(), right.text().size()));
    return left.text().view() <=> right.text().view();
  }
  left.require_defined();
  right.require_defined();
  if (left.kind() != right.kind() || !(left.is(Kind::List) || left.is(Kind::Tuple))) {
    throw Fault(
        fmt::format("values of type {} and {} have no order", left.type_name(), right.type_name()));
  }
  const auto [one, other] = std::ranges::mismatch(left.items(), right.items(), equal);
  if (one != left.items().end() && other != right.items().end()) return compare(*one, *other);
  return left.items().size() <=> right.items().size();
}

bool contains(const Value& container, const Value& item) {
  if (container.is_text()) return find(container.text().view(), item.text().view()).has_value();
  if (container.is(Kind::Dict)) return find_entry(container.entries(), item) != nullptr;
  if (container.is(Kind::Undefined)) return false;
  if (container.is(Kind::Generator)) {
    for (Values next; !(next = iterate(container, 1)).empty();) {
      if (equal(next[0], item)) return true;
    }
    return false;
  }
  if (container.type_name() == "dict_keys") require_hashable(item);
  return std::ranges::any_of(container.items(),
                             [&](const Value& each) { return equal(each, item); });
}

int64_t length_of(const Value& value) {
  if (value.is(Kind::Undefined)) return 0;
  if (value.is(Kind::Dict)) return std::ssize(value.entries());
  if (value.is_text()) {
    spend(value.text().size() / 32);
    return std::ranges::count_if(value.text().view(), starts_code_point);
  }
  if (!value.has_items() || value.is(Kind::Generator)) throw value.is_not("one with a length");
  return std::ssize(value.items());
}

Values iterate(const Value& value, size_t most) {
  Values items;
  if (value.is_text()) {
    for (const Letter& letter : letters_of(value.text().view())) {
      if (items.size() < most) items.emplace_back(value.text().part(letter.start, letter.end));
    }
  } else if (value.is(Kind::Dict)) {
    for (const Entry& entry : value.entries()) items.push_back(entry.key);
  } else if (!value.is(Kind::Undefined)) {
    const Sequence& sequence = value.sequence();
    if (sequence.is_in_a_loop) throw unsupported("using a generator that a loop has partly used");
    const Value* first = sequence.items.data() + sequence.taken;
    items.assign(first, first + std::min(most, sequence.items.size() - sequence.taken));
    if (value.is(Kind::Generator)) sequence.taken += items.size();
  }
  spend(items.size() / 2);
  return items;
}

Values pairs_of(const Entries& entries) {
  Values pairs;
  for (const auto& [key, value] : entries) pairs.emplace_back(Values{key, value}, Kind::Tuple);
  return pairs;
}

}  // namespace logos::jinja
