// How the elements of a tile are distributed over the threads of a block. To deal an element is to
// give it to a thread.
#pragma once

#include <functional>

#include "codegen/lanes/builder.h"

namespace logos::lanes {

/// One axis. At each step, `threads` threads take `run` neighbouring elements each.
struct Spread {
  int64_t size = 1;
  Value count = kNone;  ///< How many elements exist, if not all.

  int64_t threads = 1;  ///< A power of two.
  int64_t stride = 1;   ///< Between the numbers of neighbouring threads.
  int64_t run = 1;      ///< It divides the size, or is 2.

  /// If set, steps come in pairs, and each eight threads take 16 neighbouring elements in a pair of
  /// them. That is how tensor cores deal rows.
  bool is_paired = false;

  /// If set, only the `window` elements from here are dealt, which are a whole number of steps.
  Value origin = kNone;
  int64_t window = 0;

  int64_t length() const { return origin == kNone ? size : window; }
  int64_t steps() const { return round_up(ceil_div(length(), threads * run), is_paired ? 2 : 1); }
  int64_t slots() const { return steps() * run; }
};

/// One element's place on an axis. A thread whose element does not exist works on a copy of one
/// that does, so that loads need no branches and only results need masks.
struct Coordinate {
  Offset index;     ///< Always of an element that exists.
  Offset position;  ///< Within the window, whether or not the element exists.
  Value exists;
  Value fits;  ///< Whether the position is inside the window.
  Value in_run;
  Value slot;  ///< Among this thread's elements.
};

/// The distribution of both axes of a tile over all the threads.
struct Cover {
  Spread rows;
  Spread cols;

  int64_t slots() const { return rows.slots() * cols.slots(); }
};

/// An array stays in registers only if the loops that index it are fully unrolled.
enum class Unroll : uint8_t { Fully, Partly };

int64_t power_of_two_above(int64_t value);

/// The longest run, of at most `longest` (a power of two), that a vector access can take on an axis
/// of this size.
int64_t run_for(int64_t size, int64_t longest);

/// Gives `inner` at most `inner_threads` neighbouring threads, and `outer` the rest of the block.
void deal(Spread& inner, Spread& outer, int64_t inner_threads, int64_t block_threads);

/// Unrolls at most `together` steps at a time.
void for_steps(Builder& builder, const Spread& spread, int64_t together,
               const std::function<void(Value step)>& body);

/// Where this thread's run starts at a step, within the window.
Value position_at(Builder& builder, const Spread& spread, Value step);

using CoordinateBody = std::function<void(const Coordinate&)>;
void for_run(Builder& builder, const Spread& spread, Value step, const CoordinateBody& body);
void for_each(Builder& builder, const Spread& spread, Unroll unroll, const CoordinateBody& body);

/// row * stride + col
Offset flatten(Builder& builder, Offset row, int64_t stride, Offset col);

/// The result of reducing within each warp. An axis that spans several warps is left with several
/// partial results, or copies.
struct Combined {
  Value value;
  Value copy;       ///< Which of the axis's `copies_left` this is.
  Value is_leader;  ///< True in one of the threads that hold the copy.
};

int64_t copies_left(const Spread& spread);
Combined combine_in_warp(Builder& builder, const Spread& spread, Primitive primitive, Value share);

}  // namespace logos::lanes
