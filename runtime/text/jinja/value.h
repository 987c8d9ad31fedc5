// A template's values, which behave as Python's do in Jinja's immutable sandbox.
#pragma once

#include <array>
#include <concepts>
#include <functional>
#include <span>
#include <variant>

#include "runtime/text/jinja/text.h"

namespace logos::jinja {

/// Holds any integer of JSON's, signed or not. A result that does not fit is refused.
using Integer = __int128;

enum class Kind : uint8_t {
  Undefined,
  None,
  Bool,
  Int,
  Float,
  String,
  Markup,  ///< From `safe` or `escape`: a string that HTML-escapes what is added to it.
  List,
  Tuple,
  Range,
  View,       ///< A dict's keys, values or items.
  Generator,  ///< From a filter such as `map`. It is always true, and gives each item only once.
  Dict,
  Object,
};

class Value;
class Object;
struct Sequence;
struct Entry;
using Values = MeteredVector<Value>;
using Entries = MeteredVector<Entry>;

class Value {
 public:
  /// Python's None.
  Value() = default;
  template <std::same_as<bool> Bool>
  Value(Bool flag) : kind_(Kind::Bool), data_(Integer{flag}) {}
  Value(Integer number) : kind_(Kind::Int), data_(number) {}
  Value(int64_t number) : Value(Integer{number}) {}
  Value(double number) : kind_(Kind::Float), data_(number) {}
  Value(Text text, Kind kind = Kind::String);
  Value(Values items, Kind kind = Kind::List);
  Value(Entries entries);
  Value(Object* object) : kind_(Kind::Object), data_(object) {}

  /// `reason` is the error, if the value is used as anything but false or empty.
  static Value undefined(std::string_view reason);
  static Value view(std::string_view type, Values items);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integer() const { return is(Kind::Bool) || is(Kind::Int); }
  bool is_number() const { return is_integer() || is(Kind::Float); }
  bool is_text() const { return is(Kind::String) || is(Kind::Markup); }
  bool is_indexed() const { return is(Kind::List) || is(Kind::Tuple) || is(Kind::Range); }
  bool has_items() const { return is_indexed() || is(Kind::View) || is(Kind::Generator); }
  bool is_true() const;
  std::string_view type_name() const;

  /// Each of these is a Fault for a value of another kind.
  Integer integer() const;
  int64_t index() const;  ///< The integer, clamped far outside any list.
  double real() const;
  const Text& text() const;
  const Sequence& sequence() const;
  const Values& items() const;
  const Entries& entries() const;
  Object& object() const;

  void require_defined() const;
  Fault is_not(std::string_view wanted) const;

  /// Python's `is`. It is a Fault where the answer depends on how CPython shares its objects.
  bool is_same_as(const Value& other) const;

 private:
  Kind kind_ = Kind::None;
  uint8_t nesting_ = 0;
  std::variant<Integer, double, Object*, std::shared_ptr<const void>> data_;
};

struct Sequence {
  Values items;
  std::string_view view_type{};
  mutable size_t taken = 0;           ///< The items that a generator has given.
  mutable bool is_in_a_loop = false;  ///< A loop over this generator has not reached its end.
};

struct Entry {
  Value key;
  Value value;
};

/// Null if there is none.
const Value* find_entry(const Entries& entries, const Value& key);
const Value* find_entry(const Entries& entries, std::string_view key);
void set_entry(Entries& entries, Value key, Value value);

struct Arguments {
  Values positional{};
  Entries named{};

  /// Matches them to parameters, of which the first `required` have no default. A parameter whose
  /// name is empty can only be given by position.
  template <class... Names>
  auto bind(size_t required, Names... names) const {
    std::array<std::optional<Value>, sizeof...(Names)> values;
    bind_into(values, std::array<std::string_view, sizeof...(Names)>{names...}, required);
    return values;
  }

 private:
  void bind_into(std::span<std::optional<Value>> values, std::span<const std::string_view> names,
                 size_t required) const;
};

/// A namespace, a loop, a macro or a function. Objects may refer to each other in cycles, so the
/// `Heap` owns them all until the rendering ends.
class Object {
 public:
  virtual ~Object() = default;
  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> attribute(std::string_view /*name*/) { return std::nullopt; }
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);
};

class Heap {
 public:
  template <class T, class... Parts>
  T* make(Parts&&... parts) {
    std::shared_ptr<T> object = make_metered<T>(std::forward<Parts>(parts)...);
    objects_.push_back(object);
    return object.get();
  }

  Value function(std::function<Value(const Arguments&)> body);

 private:
  MeteredVector<std::shared_ptr<Object>> objects_;
};

bool equal(const Value& left, const Value& right);
std::partial_ordering compare(const Value& left, const Value& right);
bool contains(const Value& container, const Value& item);
int64_t length_of(const Value& value);

/// What a loop over `value` gives. A generator loses those items.
Values iterate(const Value& value, size_t most = SIZE_MAX);

/// A dict's entries as tuples.
Values pairs_of(const Entries& entries);

}  // namespace logos::jinja
