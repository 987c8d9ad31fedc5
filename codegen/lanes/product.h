// What the GPU's ways of multiplying matrices have in common. A Product is one matrix
// multiplication, its sides are its two operands, and its depth is the inner dimension.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "codegen/lanes/tiles.h"
#include "ir/limits.h"

namespace logos::lanes {

/// The number of 16-bit elements in one vector load.
inline constexpr int64_t kNarrowRun = kVectorBytes / 2;
inline constexpr int64_t kRealBytes = 4;
inline constexpr int64_t kRealRun = kVectorBytes / kRealBytes;

enum class Side : uint8_t { Left, Right };

/// An operand that is loaded directly from a buffer.
struct StoredSide {
  const tile::Instruction* load;
  int buffer;
  DType dtype;
  bool along_depth;  ///< Whether the buffer's rows run along the product's depth.
};

/// A range of an operand's inner dimension. The operand's other axis is called `across`.
struct Window {
  Side side;
  Value origin;
  int64_t depth;
  bool along_depth;  ///< The way that neighbouring threads, and a thread's runs, go.
  int64_t run = 1;
  int64_t unit = 1;  ///< That way, coordinates count groups of this many elements.
};

/// The result, cut into an equal block for each warp. The blocks may reach past its edges.
struct WarpBlocks {
  int64_t rows;  ///< Of a block.
  int64_t cols;
  int64_t all_rows;
  int64_t all_cols;
  Value first_row;  ///< Of this warp's.
  Value first_col;
};

/// One Dot. It may use about `workspace_bytes` of shared memory.
struct Product {
  Product(Tiles& tiles, tile::ValueId id, int64_t workspace_bytes);

  tile::ValueId operand(Side side) const;
  const tile::Axis& across(Side side) const { return side == Side::Left ? type.rows : type.cols; }
  std::string purpose() const;
  Value depth_end() const;

  bool has_addend() const { return tiles.part()[id].operands.size() > 2; }
  Value addend(const Element& at) const;
  Value element(Side side, Offset k, Offset across) const;

  /// Whether the loads behind a side run along the depth.
  bool runs_along_depth(Side side) const;

  std::optional<StoredSide> stored(Side side) const;
  Element in_buffer(const StoredSide& side, Offset k, Offset across) const;

  /// The same, if the side is in a block format and the depth is of whole runs of its quants.
  std::optional<StoredSide> stored_in_blocks(Side side) const;

  /// BF16 or F16 if that holds each of the side's elements exactly, and otherwise F32.
  DType exact_format(Side side) const;

  /// Distributes the window's elements over the threads.
  using WindowVisitor = std::function<void(const Coordinate& k, const Coordinate& across)>;
  void sweep(const Window& window, const WindowVisitor& visit) const;

  /// In the squarest blocks whose sides are multiples of `unit`.
  WarpBlocks divide_among_warps(int64_t unit) const;

  /// Makes the Dot's value from sums in shared memory, which lack its addend.
  void keep(const Storage& sums, std::string purpose) const;

  Tiles& tiles;
  Builder& builder;
  tile::ValueId id;
  const tile::Type& type;
  tile::Axis depth;
  int64_t workspace_bytes;
};

/// The most rows that any of the part's products has, or 0 if it has none.
int64_t product_rows(const tile::Part& part);

/// Which tiles are fragments, if the part's products are to run on tensor cores.
Fragments fragments_of(const tile::Part& part, const Hardware& hardware);

/// For a few rows: threads split the depth as well as the columns, and stream the right sides
/// straight into registers. No barrier stands between the products, so their loads overlap.
void stream_products(std::span<const Product> products, bool has_byte_dot);

/// Both operands are copied to shared memory as float32. Each thread accumulates a block of the
/// result, or else each warp accumulates a block of Metal's 8 by 8 matrices.
void multiply_staged(const Product& product, bool in_matrices);

}  // namespace logos::lanes
