// Builds a lanes program. It folds constants, reuses equal values, hoists each value out of as many
// loops as its section allows, and vectorizes aligned runs of accesses.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "codegen/lanes/program.h"

namespace logos::lanes {

/// `base`, plus the counter of an unrolled loop if `run` names one. Keeping the two apart is what
/// shows that the loop's passes touch neighbouring elements.
struct Offset {
  Value base = kNone;
  Value run = kNone;
  auto operator<=>(const Offset&) const = default;
};

class Builder {
 public:
  explicit Builder(Program& program);

  const Program& program() const { return program_; }
  Type type_of(Value value) const { return program_[value].type; }

  /// Gives its number.
  int add_tensor_map(const TensorMap& map);
  void note_piece_pairs(int64_t pairs) {
    program_.piece_pairs = std::max(program_.piece_pairs, pairs);
  }

  Value constant(Type type, int64_t integer);
  Value index(int64_t integer) { return constant(Type::Index, integer); }
  Value real(float real);
  Value argument(int index);
  Value task() const { return task_; }
  Value thread() const { return thread_; }

  /// For the rest of this scope, `thread` returns an opaque copy of the thread's index. Values that
  /// derive from it are then recomputed, which frees the registers that would have kept them alive.
  void renew_thread();

  Value apply(Primitive primitive, std::vector<Value> operands, bool wraps = false);
  Value add(Value a, Value b) { return apply(Primitive::Add, {a, b}); }
  Value less(Value a, Value b) { return apply(Primitive::Less, {a, b}); }
  Value both(Value a, Value b) { return apply(Primitive::And, {a, b}); }
  Value select(Value condition, Value a, Value b);

  /// `x`, and a constant of its type.
  Value apply(Primitive primitive, Value x, int64_t integer);
  Value times(Value x, int64_t factor) { return apply(Primitive::Multiply, x, factor); }

  Value convert(Value x, Type type);
  Value bit_field(Value word, Value first_bit, BitField field);
  Value from_bits(Value bits, DType dtype);
  Value to_bits(Value x);
  Value pack(Value a, Value b, DType dtype);
  Value bitwise(Bitwise::Kind kind, Value a, Value b);
  Value masked(Value word, uint32_t mask);
  Value alternate_bytes(Value a, Value b, int first);
  Value byte_dot(Value a, Value b, Value c);
  Value multiply_add(Value a, Value b, Value c);
  Value shuffle(Value x, Value mask);
  Value sum(Offset offset);

  /// `x` as an Index, which the caller knows to be from 1 to `size`.
  Value count(Value x, int64_t size);
  bool is_multiple(Value x, int64_t power_of_two) const;
  Value named(Value value, std::string name);

  ArrayId declare(Space space, Type type, int64_t size, std::string name, DType dtype = DType::F32);
  ArrayId declare(Array array) { return declare_at(innermost(), std::move(array)); }

  /// Appends an instruction that is never hoisted or shared.
  Value perform(Instruction instruction) { return append(std::move(instruction), innermost()); }

  /// A read may be lifted out of any condition, so its offset must always be valid.
  Value read(ArrayId array, Offset offset);

  /// One of the `length` elements from `base`, which are read together as ReadRun reads them.
  Value read_from_run(ArrayId array, Value base, int64_t length, Value element);

  /// The length of the offset's run, if its base is a multiple of that and is known outside the
  /// run's loop; otherwise 0.
  int64_t aligned_length(Offset offset) const;

  void write(ArrayId array, Offset offset, Value x, Value condition = kNone);

  using LoopBody = std::function<void(Value counter)>;
  void loop(std::string name, Value begin, Value end, int64_t step, const LoopBody& body);
  void unrolled(std::string name, int64_t passes, const LoopBody& body);
  void when(Value condition, const std::function<void()>& body);
  void section(std::string purpose, const std::function<void()>& body);

  void finish();

 private:
  /// What is known of an integer. The range is tracked for an Index alone.
  struct Facts {
    int depth = 0;  ///< Of the scope that holds the value.
    int64_t low = INT32_MIN;
    int64_t high = INT32_MAX;
    int trailing_zeros = 0;
  };

  using Key = std::tuple<size_t, int64_t, Type, std::vector<Value>>;

  struct Scope {
    Block block;
    Block afterwards;  ///< Goes behind the instruction that owns the block.
    int floor = 0;     ///< The outermost scope to which a value may be lifted from here.
    bool in_section = false;
    std::map<Key, Value> values;
    std::map<std::tuple<ArrayId, Value, int64_t>, ArrayId> runs;
  };

  int innermost() const { return static_cast<int>(scopes_.size()) - 1; }
  int outermost_place(const std::vector<Value>& operands) const;
  Value create(Instruction instruction, Facts facts);
  Value append(Instruction instruction, int depth);
  Value share(Instruction instruction, int64_t detail, Facts facts);
  ArrayId declare_at(int depth, Array array);
  void nest(Instruction owner, const std::function<void()>& body);
  void repeat(std::string name, Value begin, Value end, int64_t step, bool unroll,
              const LoopBody& body);

  std::optional<int64_t> known(Value value) const;
  Value simplified(Primitive primitive, const std::vector<Value>& operands);
  Facts derive(Primitive primitive, const std::vector<Value>& operands) const;
  int64_t run_length(Offset offset) const;
  int64_t vector_length(ArrayId array, Offset offset) const;

  Program& program_;
  std::vector<Facts> facts_;
  std::vector<Scope> scopes_;
  std::map<std::pair<Type, int64_t>, Value> constants_;
  Value task_;
  Value thread_;
};

}  // namespace logos::lanes
