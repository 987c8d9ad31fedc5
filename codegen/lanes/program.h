// The lanes program: what each thread of a block does while the block runs one task.
//
// It is scalar code over three spaces of memory, with every layout, mask and barrier spelled out,
// so that a GPU target only has to print it. Control flow is the same for all the threads of a
// block, except for an If around a write.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/formats.h"
#include "ir/tile.h"
#include "runtime/devices/gpu.h"

namespace logos::lanes {

using tile::Primitive;
using Value = int;
using ArrayId = int;
using Block = std::vector<Value>;

inline constexpr int64_t kWarpSize = 32;
inline constexpr int64_t kWarpgroupSize = 4 * kWarpSize;

/// The widest access that a thread can make, and the alignment of every array that is not private.
inline constexpr int64_t kVectorBytes = 16;

/// A kernel can declare this much shared memory. It must get any more from its launch.
inline constexpr int64_t kMostStaticShared = 48 << 10;

/// An Index has 32 bits and never overflows. A Matrix is 8 by 8 Reals that a warp holds together,
/// and its only constant is 0. The rest are as in the tile program.
enum class Type : uint8_t { Index, Int, Real, Bool, Matrix };

inline constexpr int64_t kMatrixSize = 8;

enum class Space : uint8_t {
  Global,
  Shared,
  Private,  ///< Indexed only by constants and the counters of unrolled loops, so in registers.
};

/// A buffer in a block format is of Type::Index, and its offsets count bytes. A read gives aligned
/// 32-bit words. A write stores an Index as one byte, and a Real as an F16.
struct Array {
  Space space;
  Type type;
  int64_t size;
  std::string name;
  DType dtype = DType::F32;   ///< How a Real is stored, or I32 for a buffer of narrow Ints.
  bool is_constant = false;   ///< A buffer that nothing writes during the launch.
  int64_t shared_offset = 0;  ///< In bytes. Arrays that are never live together overlap.
  int64_t alignment = kVectorBytes;

  bool has_blocks() const { return block_format(dtype) != nullptr; }

  /// Of what one Read gives.
  int64_t element_bytes() const {
    return type == Type::Real ? size_of(dtype) : type == Type::Int && dtype != DType::I32 ? 8 : 4;
  }
};

/// Constants, and the next four instructions, belong to no block.
struct Constant {
  float real = 0;
  int64_t integer = 0;
};

struct Argument {
  int index;
};

struct TaskIndex {};
struct ThreadIndex {};

/// A loop's counter, which its For defines.
struct Counter {};

/// (operands...)
struct Apply {
  Primitive primitive;
  bool wraps = false;  ///< Int arithmetic on a program's data, which may overflow.
};

/// (x). Between Index and Int, or from a Real to the nearest Index, halves to even.
struct Convert {};

/// (word, first bit) -> Index
struct BitField {
  int bits;
  bool is_signed;
};

/// (Index) -> the Real that has those bits as an F32 or an F16.
struct FromBits {
  DType dtype;
};

/// (Real) -> its bits, as an Index.
struct ToBits {};

/// (a, b) -> a word with two 16-bit Reals, a in its low half. An F16 is rounded to nearest even,
/// and a BF16 is the upper half of a Real's bits.
struct Pack {
  DType dtype;
};

/// (a, b) -> Index, on their 32 bits alone. A shift brings in zeros.
struct Bitwise {
  enum Kind : uint8_t { And, Or, Xor, ShiftLeft, ShiftRight } kind;
};

/// (a, b) -> every other one of their eight bytes, from `first` on.
struct AlternateBytes {
  int first;
};

/// (a, b, c) -> c plus the products of a's four signed bytes with b's.
struct ByteDot {};

/// (a, b, c) -> a b + c: of Reals, rounded once, or of Matrices.
struct MultiplyAdd {};

/// (x, mask) -> the x of the lane whose number differs from this one's in the mask's bits.
struct Shuffle {};

/// (offset)
struct Read {
  ArrayId array;
};

/// (offset) -> the Matrix that starts there in a shared array.
struct ReadMatrix {
  ArrayId array;
  int64_t stride;
};

/// A private or shared array, from here to the end of the block. This and the rest give no value.
struct Declare {
  ArrayId array;
};

/// (offset, x). A Real is rounded to a buffer's type, to nearest even. A shared array of BF16 takes
/// the upper half of its bits.
struct Write {
  ArrayId array;
};

/// (offset). Fills the private array `run`, of a power of two elements, by vector loads. The place
/// is aligned to the run's bytes or to `kVectorBytes`, whichever is less.
struct ReadRun {
  ArrayId array;
  ArrayId run;
};

/// (offset). The reverse of ReadRun, for Reals.
struct WriteRun {
  ArrayId array;
  ArrayId run;
};

/// (offset, Matrix)
struct WriteMatrix {
  ArrayId array;
  int64_t stride;
};

/// (offset). Fills the four words of `run` from four 8 by 8 squares of a shared array of 16-bit
/// Reals. Lane l names row l % 8 of square l / 8, and gets elements 2 (l % 4) and the next of each
/// square's row l / 4, or of that column if `transposed`.
struct ReadFragments {
  ArrayId array;
  ArrayId run;
  bool transposed;
};

/// Where a lane keeps its share of 16 rows of a result: in the private array `array`, with its
/// upper row from some slot on and its lower row `stride` slots later. Lane l has rows l / 4 and
/// l / 4 + 8, and of every eight columns it has 2 (l % 4) and the next.
struct Sums {
  ArrayId array;
  int64_t stride;
};

/// (slot, four words of a, two words of b). The warp adds a b, of 16 by 16 by 8, to its sums.
/// Words are as ReadFragments gives them, with the depth along a square's rows. Those of a go down
/// and then along the depth.
struct MultiplyFragments {
  Sums sums;
  DType dtype;
};

/// A side of a StartProduct in a shared array, laid out as codegen/lanes/sheet.h says.
struct SharedSide {
  ArrayId array;
  bool along_depth;
  int64_t panel_size;  ///< In elements.
  int64_t further;     ///< Added to the operand's offset.
};

/// (slot, offset of b, and then the offset of a or its four words). Four warps start to multiply 64
/// by 16 by `cols`, each for 16 of the rows. Until an AwaitProducts, nothing else may touch the
/// sums or change the sides.
struct StartProduct {
  Sums sums;
  DType dtype;
  int64_t cols;
  std::optional<SharedSide> left;
  SharedSide right;
  bool adds;  ///< Or else the product replaces the sums.
};

/// These two stand before and after each group of StartProducts.
struct BeginProducts {};
struct CommitProducts {};

/// Waits for all but the latest `pending` groups. Those that end were writing `finished`.
struct AwaitProducts {
  int pending;
  std::vector<ArrayId> finished{};
};

/// (offset in `from`, offset in `to`, exists). Starts to copy `kVectorBytes` from a buffer to a
/// shared array, or zeros if they do not exist.
struct StartCopy {
  ArrayId from;
  ArrayId to;
};

/// Ends a group of this thread's copies, and waits for all but the latest `pending` groups.
struct AwaitCopies {
  int pending;
};

/// An operation on an mbarrier: one element of a shared array of Ints, which reports when a set of
/// StartBoxCopies has finished. It is reusable, and its phase, which starts as 0, flips each time.
struct Signal {
  enum Kind : uint8_t {
    Create,   ///< (index), by one thread.
    Expect,   ///< (index, bytes), by one thread, before the copies of a phase.
    Await,    ///< (index, phase), until that phase is over.
    Destroy,  ///< (index), by one thread.
  } kind;
  ArrayId signals;
};

/// (row, col, offset in `to`, index of the signal). One thread starts to copy the box that starts
/// there in a tensor map's buffer, as one panel of codegen/lanes/sheet.h.
struct StartBoxCopy {
  int map;
  ArrayId to;
  ArrayId signals;
};

/// (offset, bytes). Asks the cache for that much of a buffer. Both are whole vectors.
struct Prefetch {
  ArrayId array;
};

/// No buffer is read or written before this, so the block may start while earlier launches run.
struct AwaitLaunches {};

struct Barrier {
  bool orders_buffers = false;  ///< As well as shared memory.
};

/// (begin, end). An unrolled loop has constant bounds.
struct For {
  Value counter;
  int64_t step;
  bool unrolled;
  Block body{};
};

/// (condition)
struct If {
  Block body{};
};

/// Code in which no thread reads what another writes. Barriers are placed only between sections.
struct Section {
  std::string purpose;
  Block body{};
};

using Op = std::variant<Constant, Argument, TaskIndex, ThreadIndex, Counter, Apply, Convert,
                        BitField, FromBits, ToBits, Pack, Bitwise, AlternateBytes, ByteDot,
                        MultiplyAdd, Shuffle, Read, ReadMatrix, Declare, Write, ReadRun, WriteRun,
                        WriteMatrix, ReadFragments, MultiplyFragments, StartProduct, BeginProducts,
                        CommitProducts, AwaitProducts, StartCopy, AwaitCopies, Signal, StartBoxCopy,
                        Prefetch, AwaitLaunches, Barrier, For, If, Section>;

struct Instruction {
  Op op;
  std::vector<Value> operands{};
  Type type = Type::Index;
  std::string name{};  ///< A hint for readers, which need not be unique.

  template <class... Ops>
  bool is() const {
    return (std::holds_alternative<Ops>(op) || ...);
  }
  template <class T>
  const T& as() const {
    return std::get<T>(op);
  }
  bool gives_value() const {
    return !is<Declare, Write, ReadRun, WriteRun, WriteMatrix, ReadFragments, MultiplyFragments,
               StartProduct, BeginProducts, CommitProducts, AwaitProducts, StartCopy, AwaitCopies,
               Signal, StartBoxCopy, Prefetch, AwaitLaunches, Barrier, For, If, Section>();
  }

  /// Null unless this is a For, an If or a Section.
  const Block* body() const;
  Block* body();
};

enum class MatrixUnits : uint8_t { None, Fragments, Matrices };

/// The features of the GPU that a program may use.
struct Hardware {
  int64_t shared_bytes;
  MatrixUnits matrix_units = MatrixUnits::None;  ///< Fragments come with StartCopy.
  bool has_warpgroups = false;                   ///< For StartProduct.
  bool has_box_copies = false;
  bool has_byte_dot = false;
  bool has_prefetch = false;
  bool starts_early = false;  ///< A kernel may have an AwaitLaunches in each task.
  bool is_resident = false;   ///< Every kernel has them, and blocks of the largest size.
};

/// A launch has one block of `threads` for each task. It takes the buffers, then the arguments,
/// and then the tensor maps.
struct Program {
  std::string name;
  std::vector<std::string> heading;  ///< Lines that may hold any text.
  std::vector<std::string> arguments;
  int buffer_count = 0;  ///< The first of the arrays.
  int64_t threads = kWarpSize;
  int64_t shared_bytes = 0;
  bool starts_early = false;

  std::vector<TensorMap> tensor_maps;
  int64_t piece_pairs = 0;  ///< The most that a product on tensor cores multiplies.

  std::vector<Array> arrays;
  std::vector<Instruction> values;
  Block body;

  const Instruction& operator[](Value value) const { return values[value]; }
  int64_t dynamic_shared_bytes() const {
    return shared_bytes > kMostStaticShared ? shared_bytes : 0;
  }
};

/// For each value, how many times it is an operand of an instruction that runs.
std::vector<int> count_uses(const Program& program);

void remove_unused_values(Program& program);

}  // namespace logos::lanes
