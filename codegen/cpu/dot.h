// The inner loops of matrix multiplications. Here the inner dimension is called the depth, and one
// index along it is a term.
#pragma once

#include <array>

#include "codegen/cpu/vectors.h"

namespace logos::cpu {

/// A Dot's axis: its fixed size, and how much of that exists.
struct Extent {
  int64_t size;
  llvm::Value* count;
};

struct Product {
  Place left;    ///< Reals, with each row's terms side by side.
  Place right;   ///< Terms by columns; for `multiply_across_lanes`, columns by terms.
  Place result;  ///< Padded, and with `spare_rows` more rows than it needs.
  Extent rows;
  Extent depth;
  Extent cols;
  bool accumulates;  ///< The product is added to what `result` holds.

  /// If not null, one run of memory as large as the right side, which the task will soon read.
  llvm::Value* upcoming = nullptr;

  /// Tiles of the result's shape that the task will read or write next.
  std::vector<Place> companions{};

  /// For a convolution's windows, which are never copied out: an offset for each row and one for
  /// each term, whose sum locates that element in `left`. Otherwise null.
  llvm::Value* row_offsets = nullptr;
  llvm::Value* term_offsets = nullptr;
};

/// An accumulator takes at most this many terms from zero, and is then added to the result. One
/// long chain of additions would lose digits in proportion to the depth.
constexpr int64_t kDepthRun = 256;

/// Calls `body` with each run of the depth, and with whether the result holds anything yet.
void for_depth_runs(
    VectorBuilder& builder, const Product& product, int64_t run,
    const std::function<void(llvm::Value* begin, llvm::Value* end, llvm::Value* adds)>& body);

void add_to_result(VectorBuilder& builder, const Product& product, const Cursor& at,
                   llvm::Value* sum, llvm::Value* adds);

/// The places of `count` rows from `first`. One past the end repeats the last, so that a partial
/// block needs no code of its own.
std::vector<Place> clamped_rows(VectorBuilder& builder, const Place& place, llvm::Value* first,
                                int count, const Extent& rows);

/// `clamped_rows` for the left operand, and the column of those rows that holds a term.
std::vector<Place> left_rows(VectorBuilder& builder, const Product& product, llvm::Value* first,
                             int count);
llvm::Value* left_column(VectorBuilder& builder, const Product& product, llvm::Value* term);

/// The panel that starts at a column of a tile of panels.
Place panel_at(VectorBuilder& builder, Place place, llvm::Value* col);

std::array<llvm::Value*, 2> read_panel_row(VectorBuilder& builder, const Place& panel,
                                           llvm::Value* row);

/// A single row's multiplication is limited by memory bandwidth, which is highest with several long
/// sequential streams. So the panels are divided into a few streams, and `body` receives the first
/// column of one panel from each. Any panels that are left over come one at a time.
void for_streams(VectorBuilder& builder, const Extent& cols, int64_t panel_width,
                 int64_t panel_bytes, const std::function<void(const Values& cols)>& body);

/// Prefetches the `bytes` that a stream, now at `pointer`, will reach a little later.
void prefetch_stream(VectorBuilder& builder, llvm::Value* pointer, int64_t bytes);

/// The extra rows that a result needs, because whole blocks of accumulators are stored even when
/// the last one extends past the tile.
int64_t spare_rows(const Processor& processor);

/// Output columns lie across the lanes, and each left element is broadcast.
void multiply_by_broadcast(VectorBuilder& builder, const Product& product);

/// Terms lie across the lanes, which are summed at the end.
void multiply_across_lanes(VectorBuilder& builder, const Product& product);

}  // namespace logos::cpu
