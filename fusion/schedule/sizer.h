// The helpers that the skeletons' default schedules share.
#pragma once

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

struct Sizer {
  const Graph& graph;
  const Task& task;
  const Limits& limits;
  int64_t run = task.domain.cols() / task.heads;  ///< The columns of one head.

  /// The most rows that one tile could have.
  int64_t height() const {
    return task.row_axis == 0 ? task.domain.rows() : task.domain.from_end(task.row_axis).size;
  }

  /// Whether the tile holds the accumulators of plain matrix multiplications on matrix units.
  bool has_matrix_tiles() const;

  /// Whether the task multiplies many rows, on a target that does so on matrix units.
  bool uses_matrix_units() const;

  /// Whether tasks can each sum a part of the inner dimension, for a later stage to add up.
  bool can_split_depth() const;

  /// Whether only RoPE needs a whole head. It can do with each column and its partner in the other
  /// half.
  bool can_pair_columns() const;

  /// The most elements in a tile.
  int64_t tile_budget() const;

  /// These reduce a preferred size to what the task has, and to what the target allows.
  int64_t fit(int64_t preferred, int64_t available) const;
  int64_t fit_cols(int64_t preferred) const;
  int64_t fit_rows(int64_t preferred, int64_t width) const;

  /// Halves `count` until that many rows of `width` fit in a tile.
  int64_t within_budget(int64_t count, int64_t width) const;

  /// Halves `width`, down to `least`, while tiles of so many rows would leave workers idle.
  int64_t for_all_workers(int64_t width, int64_t least, int64_t rows) const;

  int64_t widest_reduction() const;
  int64_t product_depth(int64_t preferred, int64_t width) const;

  /// Whether a load or a store runs down the tile's rows.
  bool turns() const;
};

Schedule row_schedule(const Sizer& sizer);
Schedule contract_schedule(const Sizer& sizer);
Schedule attend_schedule(const Sizer& sizer);
Schedule scan_schedule(const Sizer& sizer);
Schedule select_schedule(const Sizer& sizer);

}  // namespace logos
