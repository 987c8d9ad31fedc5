// Tiles for scans, recurrences and ordered writes.
#include <algorithm>
#include <bit>

#include "fusion/schedule/sizer.h"

namespace logos {
namespace {

/// Of a RowLoop's state, which is read twice and so should stay in the nearest cache.
constexpr int64_t kStateElements = 2048;

/// A running sum takes this many items of each lane at a time, each with code of its own.
constexpr int64_t kBlock = 16;

/// Lanes that are far apart are separate streams, and a CPU's prefetcher follows only a few.
constexpr int64_t kStreams = 16;

Schedule running_schedule(const Sizer& sizer, const op::Scan& scan) {
  const TensorType& type = sizer.task.domain;
  const int64_t block = std::min(kBlock, type.shape[scan.axis].size);
  if (scan.axis == type.rank() - 1)
    return {.tile_rows = sizer.fit_rows(kStreams, block), .tile_cols = block};
  const int64_t widest = sizer.turns() ? kStreams : sizer.limits.row_tile.cols / 4;
  return {.tile_rows = sizer.task.row_run == 1 ? 1 : block,
          .tile_cols = sizer.fit_cols(
              sizer.for_all_workers(sizer.fit_cols(widest), 2 * kStreams, sizer.height()))};
}

}  // namespace

Schedule scan_schedule(const Sizer& sizer) {
  if (sizer.task.anchor != kNone && sizer.graph[sizer.task.anchor].is<op::Scan>())
    return running_schedule(sizer, sizer.graph[sizer.task.anchor].as<op::Scan>());
  if (sizer.task.anchor != kNone && sizer.graph[sizer.task.anchor].is<op::RowLoop>()) {
    const int64_t width = sizer.graph[overwritten_by(sizer.graph[sizer.task.anchor])].type.cols();
    const auto fitting = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(
        ceil_div(std::min(kStateElements, sizer.limits.tile_elements), width))));
    const int64_t cols = sizer.task.whole_head
                             ? sizer.run
                             : sizer.fit_cols(std::min(fitting, sizer.limits.row_tile.cols));
    return {.tile_cols = cols};
  }
  if (sizer.task.anchor == kNone || !sizer.graph[sizer.task.anchor].is<op::GatedDelta>()) {
    return {.tile_cols =
                sizer.task.whole_head ? sizer.run : sizer.fit_cols(sizer.limits.row_tile.cols)};
  }
  // The state is updated `tile_rows` of its rows at a time.
  const int64_t key_width = sizer.graph[overwritten_by(sizer.graph[sizer.task.anchor])].type.cols();
  return {.tile_rows = sizer.within_budget(sizer.run, key_width),
          .tile_cols = sizer.run,
          .tile_depth = sizer.product_depth(sizer.limits.vector_product.depth, 1)};
}

}  // namespace logos
