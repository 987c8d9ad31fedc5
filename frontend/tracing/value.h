// What an expression evaluates to while the graph is built.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "frontend/tracing/text.h"
#include "ir/indices.h"

namespace logos::frontend {

enum class Base : uint8_t { Int, Real, Bool, Text, List, Tensor, Any };

struct BodyTerm;

/// One version of a tensor: data on the host, a node of the graph being built, or both. The
/// builder computes a node only while something still refers to its cell.
struct TensorCell {
  TensorType type;
  Span origin;
  std::string name{};
  Tensor data{};
  NodeId node = kNone;
  bool is_constant = false;  ///< It depends on weights and numbers alone.
  std::string weight_name{};
  DType format = DType::F32;  ///< What the program has rounded it to, and rounds its writes to.

  bool is_given_from_zero = false;  ///< An input that counts from 0 outside the program.
  Interval interval{};  ///< For computed Ints, the bounds that were proved before the graph ran.

  /// For a reduction's result, the same tensor with the reduced axes kept at a length of 1.
  std::shared_ptr<TensorCell> with_all_axes{};
  std::weak_ptr<TensorCell> reduced_from{};

  NodeId step = kNone;  ///< Its place on the tape, if the program takes gradients.

  /// If set, a value that depends on this tensor was used as a plain number here, so its gradient
  /// would be incomplete.
  std::shared_ptr<const Note> lost_track{};

  /// If set, the cell is a formula's term. It poses as a 1 by 1 tensor, so that the elementwise
  /// phrases apply to it.
  std::shared_ptr<const BodyTerm> term{};
};
using TensorRef = std::shared_ptr<TensorCell>;

/// An Int that the graph computes. Nothing runs until its value is needed.
struct PendingInt {
  TensorRef cell;
};

/// An Int that is given anew for each run.
struct RunTimeInt {
  Position value;
};

/// A scalar that would need a run, in a program that is only traced.
struct Unknown {
  Span origin;
};

class List;
using ListRef = std::shared_ptr<List>;  ///< Shared until it is changed.

using Value = std::variant<std::monostate, int64_t, double, bool, Text, ListRef, TensorRef,
                           PendingInt, RunTimeInt, Unknown>;

class List {
 public:
  const std::vector<Value>& items() const { return items_; }

  /// These two fail at `span` if they take the list past a limit.
  void push(Value item, const Span& span);
  void change(size_t index, const std::function<void(Value&)>& change, const Span& span);

  Value pop();

  std::optional<Base> element{};  ///< Set where the program states it.

  /// A cached copy with its items converted to a stated type, so that repeated calls convert them
  /// only once.
  ListRef converted{};

 private:
  static int64_t weight_of(const Value& item);
  void account_for(const Value& item, const Span& span);

  std::vector<Value> items_;
  int64_t weight_ = 0;  ///< The number of items, including nested ones, as if none were shared.
  int depth_ = 1;       ///< An upper bound on how deeply lists nest in this one.
};

template <class T>
bool is(const Value& value) {
  return std::holds_alternative<T>(value);
}

inline bool is_number(const Value& value) { return is<int64_t>(value) || is<double>(value); }

inline bool is_term(const Value& value) {
  return is<TensorRef>(value) && std::get<TensorRef>(value)->term;
}

/// Whether a number, a term or a tensor is of Reals; and below, of Ints.
inline bool holds_reals(const Value& value) {
  const auto* tensor = std::get_if<TensorRef>(&value);
  return tensor != nullptr ? (*tensor)->type.kind == Kind::Real : is<double>(value);
}

inline bool holds_ints(const Value& value) {
  const auto* tensor = std::get_if<TensorRef>(&value);
  return tensor != nullptr ? (*tensor)->type.kind == Kind::Int : is<int64_t>(value);
}

/// The value of an Int or a Real.
double to_real(const Value& number);

/// The cell of a tensor or of a pending Int; otherwise null.
TensorRef tensor_in(const Value& value);

/// An Int, or a run-time one.
Value length_of(const Extent& extent);

/// Whether it is a tensor with no axes, which may be used as a number.
inline bool is_single(const Value& value) {
  return is<TensorRef>(value) && std::get<TensorRef>(value)->type.rank() == 0;
}

/// Copies the list if it is shared, so that the caller can change it.
List& owned(ListRef& list);

/// Whether `value` is of `base`. An Int becomes a Real where a Real is wanted.
bool convert_to(Base base, Value& value);

/// Fails at `span` if a text of this many bytes is past the limit.
void check_text_size(size_t bytes, const Span& span);

/// An element by flat index from 0, as an Int or a Real.
Value item_of(const Tensor& tensor, int64_t index);

/// Shortest digits that read back as the same number, without an exponent.
std::string format_real(double number);
std::string format_item(const Tensor& tensor, int64_t index);

/// "an Int", "a list".
std::string name_of(Base base);

}  // namespace logos::frontend
