// The description of a target. Fusion and the skeletons know nothing else about it.
#pragma once

#include <cstdint>

namespace logos {

/// On a GPU, a matrix multiplication with at most this many rows is memory-bound, and streams its
/// right side. One with more rows is compute-bound, and runs on matrix units (tensor cores).
inline constexpr int64_t kMostStreamedRows = 8;

/// A matrix multiplication with a longer inner dimension is summed in several shorter runs.
inline constexpr int64_t kDeepestWholeSum = 16384;

/// A target's preferred tile. A task's tile is smaller if the problem is, and wider if an op must
/// see a whole head.
struct TileShape {
  int64_t rows = 1;
  int64_t cols = 1;
  int64_t depth = 0;  ///< The inner dimension, or the keys, in one step. 0 means all of it.
};

struct Limits {
  /// How many tasks keep the whole machine busy.
  int64_t workers = 1;

  /// Whether the workers are a few threads, each with its own caches. That selects the schedules,
  /// and the refusals of slow fusions, that were measured on CPUs.
  bool is_cpu = false;

  /// A fusion that would leave workers idle is declined if it gives one task more multiply-adds
  /// than this.
  int64_t serial_work = 1 << 20;

  /// The most buffers that one launch can take.
  int64_t max_buffers = 64;

  /// The widest tile. A norm over more columns makes two passes, and a wider head is refused.
  int64_t max_tile_cols = 1 << 16;

  /// Rows are dropped from a tile until it has no more elements than this, or is one row.
  int64_t tile_elements = 1 << 16;

  TileShape row_tile;        ///< For a task with no matrix multiplication or attention.
  TileShape vector_product;  ///< For a matrix multiplication of one row.
  TileShape block_product;   ///< For a matrix multiplication of many rows.
  TileShape attention;       ///< For many query rows; `cols` is unused.

  /// If not 0, the tile of a one-row matrix multiplication is halved, down to this width, for as
  /// long as it leaves workers idle.
  int64_t narrowest_vector_product = 0;

  /// If not 0, a matrix multiplication of many rows keeps its accumulators in the matrix units'
  /// registers. A task's accumulators may then have up to this many columns in all.
  int64_t widest_block_product = 0;

  /// The default and the maximum of Schedule::hopper for those multiplications.
  int64_t hopper = 0;
  int64_t most_hopper = 0;

  /// A task of a matrix multiplication of many rows covers at least this many columns, so that they
  /// share the cost of its prologue.
  int64_t columns_per_task = 0;

  /// These are for attention with one query row. Up to `packed_heads` heads of a group share a pass
  /// over its keys, `decode_keys` at a time. The keys are split among up to `max_key_splits` tasks,
  /// each of which has at least `keys_per_split` rows of the cache.
  int64_t packed_heads = 1;
  int64_t decode_keys = 64;
  int64_t max_key_splits = 1;
  int64_t keys_per_split = 256;

  /// If not 0, constant weights are packed at load time into panels of this many output columns, or
  /// half as many for a block format.
  int64_t panel_width = 0;

  /// Rows of every buffer are padded to a multiple of this many bytes.
  int64_t row_alignment = 1;

  /// If set, tiles keep their preferred shape however small the problem is, and all sizes are
  /// passed to the kernel as arguments.
  bool sizes_are_arguments = false;

  /// Whether a load may be strided, masked or gathered, and a store strided.
  bool has_any_addressing = true;

  /// Whether kernels address a buffer that has no gaps between its rows by flat index, so that
  /// reshaping it costs nothing.
  bool reshapes_in_place = false;

  /// Whether a matrix multiplication can read its left side through tables of offsets. If so,
  /// convolutions become matrix multiplications, with their channels last (fusion/layout/).
  bool multiplies_windows = false;

  /// For the cost model, whose unit of time is one multiply-add by one worker: the bytes that a
  /// worker moves in that time, and the cost of a launch.
  double bytes_per_operation = 0.5;
  double operations_per_launch = 5e4;

  bool packs_weights() const { return panel_width != 0; }

  /// The columns in each step of a reduction that does not fit in one tile.
  int64_t reduction_step() const { return sizes_are_arguments ? row_tile.cols : max_tile_cols; }
};

}  // namespace logos
