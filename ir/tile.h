// The tile program: structured loops over two-dimensional tiles. Every target generates code from
// it.
//
// A tile has a fixed size on each axis, of which only the first `count` elements may exist at run
// time. Those that do not exist are never loaded, stored, reduced or multiplied, and every element
// that does lies inside its buffer. Nothing here says where a tile is kept or who computes it.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/plan.h"

namespace logos::tile {

using ValueId = int;

/// Int is 64 bits and wraps. Real is float32.
enum class Element : uint8_t { Int, Real, Bool };

inline Element element_of(Kind kind) { return kind == Kind::Int ? Element::Int : Element::Real; }

struct Axis {
  int64_t size = 1;
  ValueId count =
      kNone;  ///< A scalar from 1 to `size`, or kNone for all. Never set if `size` is 1.
  auto operator<=>(const Axis&) const = default;
};

struct Type {
  Element element = Element::Int;
  bool is_scalar = true;  ///< Indices, conditions on them, and Real constants.
  Axis rows{};
  Axis cols{};
};

enum class Direction : uint8_t { Rows, Cols };

/// All the arithmetic that a target must provide. The operands of one call have one element type,
/// except for Select's condition.
enum class Primitive : uint8_t {
  Add,
  Subtract,
  Multiply,
  Divide,      ///< Correctly rounded. Int operands are never negative, nor a divisor 0.
  Remainder,   ///< Int only, and never negative.
  Max,         ///< a > b ? a : b
  Min,         ///< a < b ? a : b
  ShiftRight,  ///< Int only, by 0 to 63.
  BitAnd,      ///< Int only.
  Less,        ///< Comparisons give Bool, and are false if either side is NaN.
  LessOrEqual,
  Equal,
  And,
  Select,
  ToReal,
  ToInt,  ///< Of a Real that an Int can hold, cut towards zero.
  Abs,    ///< This and the rest are Real only, and good to a few units in the last place.
  Sqrt,
  Exp,  ///< exp(-inf) is 0, exp(NaN) is NaN; a subnormal result may be 0.
  Ln,
  Sin,
  Cos,
};

/// A scalar.
struct Constant {
  double real = 0;
  int64_t integer = 0;
};

/// One of the kernel's Int arguments.
struct Argument {
  int index;
};

/// This task's place in its part's grid.
struct TaskIndex {
  Direction direction;
};

/// A loop's index, or a value that it carries. It is in no block, because its Loop defines it.
struct LoopVariable {};

/// (operands...). A scalar, or an axis of size 1, is broadcast to fit the other operands.
struct Apply {
  Primitive primitive;
};

/// (x). Repeats a scalar, or an axis of size 1, to fill the result's type.
struct Broadcast {};

/// 0, 1, 2... down one column or along one row, as Int or Real.
struct Iota {
  Direction direction;
};

/// (row, col) -> the tile that starts there, widened or decoded to Real or Int; or one Int, as a
/// scalar. As a Dot's right side, a tile of a buffer in panels starts at a panel's edge.
struct Load {
  int buffer;
};

/// How many elements apart a tile's rows, and its columns, lie in a buffer.
struct Strides {
  int64_t down;
  int64_t across;
};

/// (offset [, mask]) -> the tile whose item at i and j lies `offset` + i down + j across elements
/// into a buffer that has no blocks or panels. The offset may itself be a tile. Where the mask is
/// false nothing is read, and the item is anything.
struct Gather {
  int buffer;
  Strides strides;
};

/// (row, col, tile). A Real tile is rounded to the buffer's type: F32, F16, BF16 (to nearest even)
/// or Q8_0, for which it is of whole blocks, encoded as `encode_block` says. A task's loads and
/// stores take effect in order; it never touches what another task of the launch writes.
struct Store {
  int buffer;
  std::optional<Strides> strides{};  ///< Unless they are the buffer's own.
};

/// (x). The one Int of a 1 by 1 tile, as a scalar, so that data can decide how long a loop runs.
/// It must fit in 32 bits.
struct Extract {};

/// (x)
struct Transpose {};

/// (x). The part that starts at `offset` and has the result's size. The axis must have no count.
struct Slice {
  Direction direction;
  int64_t offset;
};

/// (parts...), along an axis on which no part has a count.
struct Concat {
  Direction direction;
};

/// (x) -> one column: each row combined by Add, Max or Min, in any fixed order. Max and Min may
/// skip a NaN.
struct Reduce {
  Primitive primitive;
};

/// (a, b [, c]) -> a b + c, all Real, summed in any fixed order.
struct Dot {};

/// (begin, end, initial values...). Runs `body` for `index` = begin, begin + step... below end.
/// Each of `carried` is a tile that starts as its initial value and becomes the matching one of
/// `next`, all at once, after each pass. After the loop it names its last value.
struct Loop {
  int64_t step;
  ValueId index;
  std::vector<ValueId> carried;
  std::vector<ValueId> body;
  std::vector<ValueId> next;
};

using Op = std::variant<Constant, Argument, TaskIndex, LoopVariable, Apply, Broadcast, Iota, Load,
                        Gather, Store, Extract, Transpose, Slice, Concat, Reduce, Dot, Loop>;

struct Instruction {
  Op op;
  std::vector<ValueId> operands;
  Type type;  ///< Meaningless for Store and Loop.

  template <class... Ops>
  bool is() const {
    return (std::holds_alternative<Ops>(op) || ...);
  }
  template <class T>
  const T& as() const {
    return std::get<T>(op);
  }
};

/// The code that each task of one grid runs. Loop-invariant work has already been hoisted.
struct Part {
  Skeleton skeleton = Skeleton::Row;
  int64_t hopper = 0;               ///< As its Schedule says.
  std::vector<Instruction> values;  ///< By ValueId. Only those that a block lists are run.
  std::vector<ValueId> body;

  /// The arguments that hold the grid's size. Task t is at row t % rows and column t / rows.
  int grid_rows = kNone;
  int grid_cols = kNone;

  const Instruction& operator[](ValueId id) const { return values[id]; }
};

struct BufferParameter {
  std::string name;  ///< Letters, digits and underscores; unique within the kernel.
  Layout layout;
  bool written = false;  ///< If not, nothing writes it during the launch.
};

/// One launch. Its tasks are numbered through the parts in order, and may run in any order.
struct Kernel {
  std::string name;  ///< An identifier, unique within the module.
  std::vector<BufferParameter> buffers;
  std::vector<std::string> arguments;  ///< Their names, which are identifiers.
  std::vector<Part> parts;

  /// These describe the first stage that uses the kernel. Each sentence is one line of the user's
  /// text, as "FILE:LINE: ...".
  std::vector<std::string> sentences;
  std::vector<std::string> classes;
};

/// ceil(`position` / `divisor`), worked out by the host for each run.
struct ArgumentValue {
  Position position;
  int64_t divisor = 1;

  int64_t value(std::span<const int64_t> scalars) const {
    return ceil_div(position.value(scalars), divisor);
  }
};

struct Launch {
  int kernel;
  std::vector<BufferId> buffers;
  std::vector<ArgumentValue> arguments;
};

/// A plan's distinct kernels, and one launch for each of its stages.
struct Module {
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
};

/// The values that an instruction reads: its operands, its axes' counts and a loop's `next`.
std::vector<ValueId> inputs_of(const Instruction& instruction);

/// The text of a kernel without its names and comments: equal keys mean equal code.
std::string structural_key(const Kernel& kernel);

std::string_view name_of(Primitive primitive);
std::string to_string(const Kernel& kernel);

/// Throws std::logic_error if the kernel breaks a rule stated in this file.
void verify(const Kernel& kernel);

}  // namespace logos::tile
