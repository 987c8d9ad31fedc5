// Tiles for argmax, top-k and sampling.
#include <algorithm>

#include "fusion/schedule/sizer.h"

namespace logos {
namespace {

/// The columns in each step of a pass over a row of logits.
constexpr int64_t kSampleStep = 4096;

}  // namespace

Schedule select_schedule(const Sizer& sizer) {
  const Node& node = sizer.graph[sizer.task.anchor];
  const int64_t width = sizer.graph[node.operands[0]].type.cols();
  if (node.is<op::SortPairs>()) return {.tile_cols = sizer.run};
  if (node.is<op::Sample>())
    return {.tile_depth = sizer.fit(sizer.within_budget(kSampleStep, 1), width)};
  if (node.is<op::TopK>())
    return {.tile_rows = sizer.fit_rows(sizer.limits.row_tile.rows, width), .tile_cols = sizer.run};
  const bool take_row = width <= sizer.limits.max_tile_cols && sizer.task.nodes.size() > 1;
  return {.tile_depth =
              take_row ? width
                       : sizer.fit(std::min(sizer.limits.max_tile_cols, sizer.limits.tile_elements),
                                   width)};
}

}  // namespace logos
