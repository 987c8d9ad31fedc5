// The arguments of a built-in phrase. Its meaning asks for each operand by the name of its slot,
// and the accessor checks the type and reports any error at the operand's words.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontend/faults.h"
#include "frontend/tracing/interpreter.h"

namespace logos::frontend {

enum class Measure : uint8_t { Rows, Columns, Items };

class Call {
 public:
  using SlotName = std::string_view;

  /// Evaluates the operands from left to right, except the deferred ones.
  Call(Interpreter& interpreter, const Expr& expr);

  /// The same operands, for a phrase that has its first slots in the same order.
  Call as_phrase(const Phrase& phrase) const;

  Interpreter& interpreter() const { return interpreter_; }
  Builder& builder() const { return interpreter_.builder(); }
  Outside& outside() const { return interpreter_.outside(); }
  const Expr& expr() const { return expr_; }
  const Phrase& phrase() const { return *phrase_; }
  const Application& application() const { return application_; }

  /// Whether the sentence fills this slot, and whether it has the clause that starts so.
  bool has(SlotName slot) const;
  bool has_clause(std::string_view first_word) const;

  const Expr& operand(SlotName slot) const { return *expr_.operands[index_of(slot)]; }
  std::string label(SlotName slot) const { return quoted(operand(slot).span); }

  /// The operand's value, without running the graph for a PendingInt.
  Value& lazy(SlotName slot);

  /// The operand's value, which may be Unknown or a run-time Int. `known`, and the typed accessors
  /// after it, refuse those.
  const Value& value(SlotName slot);

  /// Evaluates a deferred operand as a formula's term. `binders` pairs each slot that holds a name
  /// with the variable that the name stands for. `kind` is the type that the result will have.
  Value term(SlotName slot, const std::vector<std::pair<SlotName, TensorRef>>& binders,
             std::vector<NamedValue> bound = {}, Kind kind = Kind::Real);

  /// A run-time Int becomes a term, and other values stay as they are.
  Value as_term(const Value& value) const;

  /// Marks the operand as used for a Real, so that a division of Ints within it does not truncate.
  void take_as_real(SlotName slot);

  /// The same for all of them, if any is a Real.
  void take_alike(std::initializer_list<SlotName> slots);

  const Value& known(SlotName slot);
  int64_t integer(SlotName slot);
  int64_t integer(SlotName slot, int64_t least, int64_t most);
  const Value& number(SlotName slot);
  double real(SlotName slot);
  bool truth(SlotName slot);
  const std::string& text(SlotName slot);
  const List& list(SlotName slot);
  const TensorRef& tensor(SlotName slot);
  const TensorRef& int_tensor(SlotName slot);

  /// An Int from 1 to `limit::kCount`, or `otherwise` if the slot is not filled.
  int64_t count(SlotName slot, int64_t otherwise = 1);

  /// A finite Real that is not negative, or `otherwise` if the slot is not filled.
  double magnitude(SlotName slot, double otherwise);

  /// A tensor with no run-time size.
  const TensorRef& fixed_tensor(SlotName slot);

  /// A tensor with exactly two axes. One with fewer gets leading axes of length 1.
  const TensorRef& matrix(SlotName slot);

  /// The same for at least this many axes.
  const TensorRef& with_axes(SlotName slot, int rank);

  /// The axes, from 0, of the tensor in `of` that a slot names.
  std::vector<int> axes(SlotName slot, SlotName of);

  /// A tensor with the rows and columns of `shape`.
  const TensorRef& tensor_shaped(SlotName slot, const TensorType& shape);

  /// A tensor of `items` items, as one row.
  TensorRef vector_of(SlotName slot, int64_t items);

  /// The length of an axis, which may be a run-time size. If `source` is a name, the axis keeps it.
  Extent extent(const Value& length, const Expr& source) const;
  Extent extent(SlotName slot) { return extent(lazy(slot), operand(slot)); }

  /// The type whose shape is in a slot. If `items` is given, one length may be -1, and is then
  /// inferred, as in NumPy's reshape.
  TensorType type(SlotName shape, Kind kind, int64_t items = 0);

  /// The kind that a type slot names; Real where it is not filled.
  Kind kind(SlotName slot) const;

  /// The format that a word slot names, for a tensor of this type; F32 where it is not filled.
  DType format(SlotName slot, const TensorType& type, bool is_weight = false);

  /// A position, from 0, at which the rows of `block` fit within the tensor in `table`.
  Position position(SlotName slot, const TensorType& block, SlotName table);

  /// An Int tensor whose items are from 1 to the row count of the tensor in `table`.
  TensorRef row_numbers(SlotName slot, SlotName table);

  /// An Int tensor that the op will check against `count` itself, or that cannot be outside it.
  TensorRef indices(SlotName slot, int64_t count);

  /// Divides a tensor's row, column or item count by `by`, which must leave no remainder. The error
  /// marks the slot `marked`, and describes `by` with `among`, such as "{} experts".
  int64_t divided(SlotName slot, Measure extent, int64_t by, fmt::format_string<int64_t&> among,
                  SlotName marked);

  int64_t head_width(SlotName slot, int64_t heads);

  /// Fails at `slot` unless the `members`, which are `noun`, make equal groups.
  void check_groups(SlotName slot, int64_t groups, int64_t members, std::string_view noun);

  /// The product of two counts, which must not be more than a tensor can hold.
  int64_t product(int64_t left, int64_t right) const;

  /// Makes `version` the value of the variable in a slot that the phrase changes.
  void replace(SlotName slot, const TensorRef& version);

  /// Fails unless the two tensors broadcast to one shape, and in only one way.
  void check_repeats(SlotName left, SlotName right);

  /// Throws an error that marks `slot`, with a note on where each tensor in `involved` came from.
  template <class... Arguments>
  [[noreturn]] void fail(Fault fault, SlotName slot, const std::vector<SlotName>& involved,
                         const Arguments&... arguments) {
    fail_with(diagnose(fault, operand(slot).span, arguments...), involved);
  }
  [[noreturn]] void fail_with(Diagnostic diagnostic, const std::vector<SlotName>& involved);
  [[noreturn]] void fail_type(SlotName slot, std::string_view expected);
  [[noreturn]] void fail_shape(SlotName slot, std::string_view expected);
  [[noreturn]] void fail_range(SlotName slot, std::string_view expected);

 private:
  size_t index_of(SlotName slot) const;

  template <class T>
  const T& as(SlotName slot, std::string_view expected);

  Interpreter& interpreter_;
  const Expr& expr_;
  const Application& application_;
  const Phrase* phrase_;
  std::vector<Value> values_;
};

/// Int if both tensors hold Ints, and otherwise Real.
inline Kind common_kind(const TensorRef& left, const TensorRef& right) {
  return left->type.kind == Kind::Int ? right->type.kind : Kind::Real;
}

}  // namespace logos::frontend
