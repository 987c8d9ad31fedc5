// Writes one part of a tile program. It folds index arithmetic, reuses equal values, and places
// each instruction in the outermost loop where its inputs exist.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "ir/tile.h"

namespace logos::tile {

class Builder;

/// A scalar or a tile. Operators broadcast, and a literal takes the other side's element type.
struct Value {
  Builder* builder = nullptr;
  ValueId id = kNone;

  Type type() const;
  Value like(double literal) const;
  std::optional<int64_t> known_integer() const;
};

/// A range of rows or columns.
struct Range {
  Value start;
  Axis axis{};

  Range from(Value other) const { return {other, axis}; }
};

class Builder {
 public:
  using Values = std::vector<Value>;

  explicit Builder(const std::vector<BufferParameter>& buffers) : buffers_(buffers) {}

  Value integer(int64_t value);
  Value real(double value);
  /// The identity element of `primitive`.
  Value identity(Primitive primitive, Element element);
  Value argument(int index);
  Value task_index(Direction direction);

  Value apply(Primitive primitive, const Values& operands);
  Value broadcast(Value value, Axis rows, Axis cols);
  Value iota(Direction direction, Axis axis, Element element);
  Value load(int buffer, Range rows, Range cols);
  Value load_index(int buffer, Value row, Value col);
  Value gather(const Gather& op, Value offset, Axis rows, Axis cols, std::optional<Value> mask);
  void store(int buffer, Value row, Value col, Value tile, std::optional<Strides> strides = {});
  Value extract(Value tile);
  Value transpose(Value tile);
  Value slice(Value tile, Direction direction, int64_t offset, int64_t size);
  Value concat(Direction direction, const Values& parts);
  Value reduce(Primitive primitive, Value tile);
  Value dot(Value a, Value b, std::optional<Value> addend = std::nullopt);

  /// `body` takes the index and the loop-carried values, and returns their next values. The loop
  /// returns their final values.
  Values loop(Value begin, Value end, int64_t step, const Values& initial,
              const std::function<Values(Value, const Values&)>& body);

  /// A loop that carries nothing.
  void for_each(Value begin, Value end, int64_t step, const std::function<void(Value)>& body);

  /// 1 if the condition holds anywhere in its tile, and otherwise 0, as a scalar.
  Value any(Value condition);

  /// At most `size` elements from `start` that end by `end`. If `is_aligned`, `start` is a multiple
  /// of `size`.
  Range bounded(Value start, int64_t size, Value end, bool is_aligned = true);

  /// How many of the axis's elements exist, as a scalar.
  Value count_of(Axis axis) {
    return axis.count == kNone ? integer(axis.size) : Value{this, axis.count};
  }

  const Instruction& operator[](Value value) const { return values_[value.id]; }

  /// False once the loop that holds the value has ended.
  bool is_visible(Value value) const;

  /// Returns the part, with its dead code removed.
  Part finish() &&;

 private:
  struct Scope {
    int number;
    std::vector<ValueId> block{};
    bool has_effects = false;
  };
  struct Home {
    int depth;
    int scope;
  };

  Value add(Instruction instruction, int depth, bool listed = true);
  Value add_pure(Instruction instruction, std::vector<int64_t> key);
  std::optional<Value> fold(Primitive primitive, const Values& operands);
  std::optional<Value> fold_offsets(Primitive primitive, Value sum, int64_t number);
  Value from_one(int buffer, Value stored) const;
  int depth_needed(const Instruction& instruction) const;

  const std::vector<BufferParameter>& buffers_;
  std::vector<Instruction> values_;
  std::vector<Home> homes_;
  std::vector<Scope> scopes_{{0}};
  int scopes_opened_ = 1;
  std::map<std::vector<int64_t>, ValueId> known_;
};

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator%(Value a, Value b);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value equal(Value a, Value b);
Value both(Value a, Value b);
Value max(Value a, Value b);
Value min(Value a, Value b);
Value select(Value condition, Value a, Value b);
Value to_real(Value value);
Value abs(Value value);
Value sqrt(Value value);
Value exp(Value value);

template <class T>
concept Literal = std::is_arithmetic_v<T>;

// clang-format off
Value operator+(Value a, Literal auto b) { return a + a.like(static_cast<double>(b)); }
Value operator-(Value a, Literal auto b) { return a - a.like(static_cast<double>(b)); }
Value operator*(Value a, Literal auto b) { return a * a.like(static_cast<double>(b)); }
Value operator/(Value a, Literal auto b) { return a / a.like(static_cast<double>(b)); }
Value operator%(Value a, Literal auto b) { return a % a.like(static_cast<double>(b)); }
Value operator<(Value a, Literal auto b) { return a < a.like(static_cast<double>(b)); }
Value operator-(Literal auto a, Value b) { return b.like(static_cast<double>(a)) - b; }
Value operator/(Literal auto a, Value b) { return b.like(static_cast<double>(a)) / b; }
// clang-format on

}  // namespace logos::tile
