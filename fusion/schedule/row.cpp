// Tiles for maps, norms, views, and the folds that are not matrix multiplications.
#include <algorithm>

#include "fusion/schedule/sizer.h"

namespace logos {
namespace {

/// Where a tile can be only one column wide, a task takes this many.
constexpr int64_t kLoneColumns = 32;

/// A transposed tile should be a few whole cache lines long on each side.
constexpr int64_t kTurnedSide = 64;

/// The fewest columns that fill a CPU's vectors, or a warp.
constexpr int64_t kFewestColumns = 32;

/// Results that are found together by a fold across their terms.
constexpr int64_t kFoldedTogether = 16;

/// A fold's totals are read and written for each term, and should stay in the nearest cache.
constexpr int64_t kFoldElements = 2048;

constexpr int64_t kWindowColumns = 128;

Schedule fold_schedule(const Sizer& sizer) {
  const bool is_across =
      tiles_of(sizer.graph[sizer.task.anchor], sizer.task.addressing).way == Nest::Way::Across;
  const int64_t together =
      std::clamp<int64_t>(sizer.task.domain.items() / sizer.limits.workers, 1, kFoldedTogether);
  Schedule schedule;
  if (is_across && sizer.run > 1) {
    schedule.tile_cols = sizer.task.whole_head ? sizer.run : sizer.fit_cols(together);
    const int64_t most = ceil_div(sizer.task.domain.items(),
                                  schedule.tile_cols * sizer.limits.workers * kFoldedTogether);
    schedule.tiles_per_task =
        std::min({ceil_div(sizer.run, schedule.tile_cols), kFoldedTogether, most});
    return schedule;
  }
  int64_t width = sizer.fit_cols(sizer.limits.row_tile.cols);
  // Neighbouring rows of a window share what they read, if it is narrow enough to stay in a cache.
  if (sizer.limits.is_cpu && !is_across && sizer.task.domain.rank() > 3 && sizer.height() > 2) {
    const int64_t unit = std::max<int64_t>(sizer.limits.panel_width, 1);
    width = sizer.fit_cols(round_up(ceil_div(width, ceil_div(width, kWindowColumns)), unit));
  }
  schedule.tile_rows =
      sizer.fit_rows(is_across ? together : std::max<int64_t>(1, kFoldElements / width), width);
  schedule.tile_cols =
      sizer.task.whole_head
          ? sizer.run
          : sizer.fit_cols(sizer.for_all_workers(width, kFewestColumns, schedule.tile_rows));
  return schedule;
}

}  // namespace

Schedule row_schedule(const Sizer& sizer) {
  const Task& task = sizer.task;
  const Limits& limits = sizer.limits;
  if (task.anchor != kNone) return fold_schedule(sizer);
  const int64_t reduced = sizer.widest_reduction();
  const bool turns = reduced == 0 && sizer.turns();
  const bool may_size_tile = !limits.sizes_are_arguments || task.heads > 1;
  const bool take_run = task.whole_head || (may_size_tile && reduced >= sizer.run &&
                                            sizer.run <= limits.reduction_step());
  // Whole rows are written as one run of memory.
  const int64_t turned_width =
      sizer.run < 2 * kTurnedSide && may_size_tile ? sizer.run : kTurnedSide;
  Schedule schedule;
  schedule.tile_cols =
      take_run ? sizer.run : sizer.fit_cols(turns ? turned_width : limits.row_tile.cols);
  // One task takes all of a wide norm's tiles, so that it finds the statistics once.
  if (reduced >= sizer.run) schedule.tiles_per_task = ceil_div(sizer.run, schedule.tile_cols);
  if (sizer.run == 1) schedule.tiles_per_task = std::min(task.heads, kLoneColumns);
  // Narrow rows are taken more at a time, for as long as there are tiles enough for all.
  int64_t rows = turns ? kTurnedSide : limits.row_tile.rows;
  while (!limits.sizes_are_arguments && task.heads == 1 &&
         2 * rows * std::max(schedule.tile_cols, reduced) <=
             limits.row_tile.cols * limits.row_tile.rows / 2 &&
         task.domain.rows() >= 8 * rows * limits.workers) {
    rows *= 2;
  }
  schedule.tile_rows = sizer.fit_rows(rows, schedule.tile_cols);
  // A CPU writes whole rows fastest, and a task for each narrow head would be mostly overhead.
  if (limits.is_cpu && schedule.tile_cols == sizer.run && task.row_axis != 0 &&
      task.domain.rows() >= 8 * schedule.tile_rows * limits.workers) {
    schedule.tiles_per_task = task.heads;
  }
  return schedule;
}

}  // namespace logos
