// Tiles for matrix multiplications, convolutions among them.
#include <algorithm>
#include <ranges>

#include "fusion/schedule/sizer.h"
#include "fusion/slow_on_cpu.h"
#include "ir/formats.h"

namespace logos {
namespace {

/// As many rows as a CPU keeps in registers.
constexpr int64_t kRegisterRows = 6;

/// The (row, expert) pairs in a tile. They are few, since an expert's last tile is partly wasted.
constexpr int64_t kSortedPairs = kRegisterRows;

/// A CPU decodes quantized weights once for each tile, and multiplies bytes four rows at a time.
constexpr int64_t kSortedPairsOfBlocks = 8;

/// With this many rows, each weight is in use for long enough to prefetch the next from memory.
constexpr int64_t kTallestTile = 22 * kRegisterRows;

/// A tile copies a right side that is not packed, which more rows pay for. With more than these,
/// the left side and the sums would not both stay in the second-level cache.
constexpr int64_t kTallestCopyingTile = 29 * kRegisterRows;

bool has_one_depth(const Sizer& sizer, int64_t depth) {
  return std::ranges::all_of(sizer.task.nodes, [&](NodeId id) {
    return !sizer.graph[id].is<op::Matmul>() ||
           matmul_shape(sizer.graph, sizer.graph[id]).k == depth;
  });
}

bool has_prologue(const Sizer& sizer) {
  const Node& anchor = sizer.graph[sizer.task.anchor];
  return anchor.is<op::Matmul>() &&
         std::ranges::binary_search(sizer.task.nodes, anchor.operands[0]);
}

/// Where weights are in panels, each worker gets an equal share in as few tiles as will hold it,
/// since a tile is one run of memory.
int64_t balanced_width(const Sizer& sizer, int64_t preferred) {
  const int64_t narrowest = sizer.limits.narrowest_vector_product;
  while (narrowest != 0 && preferred > narrowest &&
         sizer.task.domain.rows() * sizer.task.heads * ceil_div(sizer.run, preferred) <
             sizer.limits.workers) {
    preferred /= 2;
  }
  if (!sizer.limits.packs_weights()) return sizer.fit_cols(preferred);
  const int64_t shares = sizer.task.heads > 1 ? 1 : sizer.limits.workers;
  const int64_t tiles = shares * ceil_div(sizer.run, shares * preferred);
  return sizer.fit_cols(round_up(ceil_div(sizer.run, tiles), sizer.limits.panel_width));
}

/// A CPU's matrix multiplication gets tall tiles of equal height, if they leave each worker two.
int64_t preferred_rows(const Sizer& sizer, int64_t usual, int64_t width) {
  if (!sizer.limits.is_cpu ||
      !sizer.graph[sizer.task.anchor].is<op::Matmul, op::Contract, op::Formula>())
    return usual;
  const int64_t across = sizer.task.heads * ceil_div(sizer.run, width);
  const bool copies = multiplies_variables(sizer.graph, sizer.task);
  int64_t tiles = std::max(ceil_div(sizer.height(), copies ? kTallestCopyingTile : kTallestTile),
                           ceil_div(2 * sizer.limits.workers, across));
  // These tiles are few and large, so one left over would keep the other workers waiting.
  if (copies && tiles * across % sizer.limits.workers != 0 &&
      (tiles + 1) * across % sizer.limits.workers == 0) {
    ++tiles;
  }
  return std::max(usual, round_up(ceil_div(sizer.height(), tiles), kRegisterRows));
}

/// On a CPU, if neither side is packed, each tile copies or transposes its left side again. So the
/// tiles are wider, as long as each worker still gets several.
int64_t preferred_cols(const Sizer& sizer, int64_t usual) {
  constexpr int64_t kWidestTile = 256;
  if (!sizer.limits.is_cpu || !multiplies_variables(sizer.graph, sizer.task)) return usual;
  const int64_t down = ceil_div(sizer.task.domain.rows(), kTallestCopyingTile) * sizer.task.heads;
  int64_t width = kWidestTile;
  while (width > usual && down * ceil_div(sizer.run, width) < 3 * sizer.limits.workers) width /= 2;
  return width;
}

/// Loading a row or a column of a tile takes as long as multiplying this many of its elements.
constexpr int64_t kLoadCost = 64;

/// With half a tile's rows or fewer, the time goes in reading weights, and every worker must help.
constexpr int64_t kNarrowestShortTile = 16;

/// The fastest tile width. Wide tiles load less, and narrow ones leave fewer workers idle.
int64_t quickest_width(const Sizer& sizer, int64_t rows) {
  const Graph& graph = sizer.graph;
  int64_t products = 0;
  bool has_one_format = true;
  for (const NodeId id : sizer.task.nodes) {
    if (!graph[id].is<op::Matmul>()) continue;
    ++products;
    const DType format = constant_type(graph, graph[id].operands[1]);
    has_one_format &= (format == DType::F16 || format == DType::BF16) &&
                      matmul_shape(graph, graph[id]).k <= kDeepestWholeSum &&
                      constant_type(graph, graph[id].operands[0]) == format;
  }
  // Other products are summed in parts, which take registers too.
  const int64_t most = std::min(sizer.limits.widest_block_product / (has_one_format ? 1 : 2),
                                sizer.tile_budget() / rows) /
                       products;
  const auto time = [&](int64_t cols) {
    const int64_t tiles =
        ceil_div(sizer.task.domain.rows(), rows) * sizer.task.heads * ceil_div(sizer.run, cols);
    return ceil_div(tiles, sizer.limits.workers) *
           (rows * cols * products + kLoadCost * (rows + cols * products));
  };
  const TileShape& usual = sizer.limits.block_product;
  int64_t best = 2 * rows <= usual.rows ? kNarrowestShortTile : usual.cols;
  for (int64_t cols = 2 * best; cols <= most; cols *= 2) {
    if (time(cols) < time(best)) best = cols;
  }
  return best;
}

/// Adding up the parts takes a launch, so the inner dimension is split only if it is long and most
/// workers would be idle.
int64_t depth_splits(const Sizer& sizer, const Schedule& schedule) {
  constexpr int64_t kLeastShare = 2048;
  constexpr int64_t kFewestSplits = 4;
  const int64_t depth = matmul_shape(sizer.graph, sizer.graph[sizer.task.anchor]).k;
  const int64_t tiles =
      ceil_div(sizer.height(), schedule.tile_rows) * ceil_div(sizer.run, schedule.tile_cols);
  const int64_t splits = std::min(sizer.limits.workers / tiles, depth / kLeastShare);
  return splits < kFewestSplits ? 1 : ceil_div(depth, depth_share(depth, splits));
}

Schedule sorted_product(const Sizer& sizer) {
  const int64_t depth = matmul_shape(sizer.graph, sizer.graph[sizer.task.anchor]).k;
  const int64_t preferred =
      sizer.limits.block_product.depth != 0 ? sizer.limits.block_product.depth : depth;
  const NodeId weight = sizer.graph[sizer.task.anchor].operands[1];
  const bool decodes =
      sizer.limits.packs_weights() && block_format(constant_type(sizer.graph, weight)) != nullptr;
  const int64_t pairs = decodes ? kSortedPairsOfBlocks : kSortedPairs;
  const int64_t step = sizer.product_depth(preferred, pairs);
  return {.tile_rows = pairs,
          .tile_cols = sizer.task.whole_head ? sizer.run
                                             : sizer.fit_cols(2 * sizer.limits.block_product.cols),
          .tile_depth = step == depth && has_one_depth(sizer, depth) ? 0 : step};
}

}  // namespace

Schedule contract_schedule(const Sizer& sizer) {
  if (sorted_pairs_of(sizer.graph[sizer.task.anchor]) != kNone) return sorted_product(sizer);
  const bool one_row = sizer.height() == 1 || sizer.task.row_by_row;
  const TileShape& shape = one_row ? sizer.limits.vector_product : sizer.limits.block_product;
  Schedule schedule;
  schedule.tile_cols = sizer.task.whole_head ? sizer.run
                       : one_row             ? balanced_width(sizer, shape.cols)
                                             : sizer.fit_cols(preferred_cols(sizer, shape.cols));
  schedule.tile_rows =
      sizer.fit_rows(one_row ? shape.rows : preferred_rows(sizer, shape.rows, schedule.tile_cols),
                     schedule.tile_cols);
  if (!one_row && sizer.has_matrix_tiles() && !sizer.task.whole_head) {
    schedule.tile_cols = sizer.fit_cols(quickest_width(sizer, schedule.tile_rows));
    if (sizer.can_split_depth()) schedule.key_splits = depth_splits(sizer, schedule);
  } else if (sizer.can_pair_columns()) {
    const int64_t width = balanced_width(sizer, shape.cols);
    if (sizer.run % (2 * width) == 0) schedule.tile_cols = width;
  }
  schedule.tile_depth = sizer.product_depth(shape.depth, schedule.tile_cols);
  if (one_row && sizer.limits.packs_weights() && schedule.tile_cols == sizer.run) {
    // Neighbouring heads are one run of memory too.
    schedule.tiles_per_task = std::max<int64_t>(1, sizer.task.heads / sizer.limits.workers);
  } else if (!one_row) {
    const int64_t run_tiles = ceil_div(sizer.run, schedule.tile_cols);
    const int64_t tiles = run_tiles == 1 ? sizer.task.heads : run_tiles;
    int64_t wanted = std::max<int64_t>(1, sizer.limits.columns_per_task / schedule.tile_cols);
    // Each task computes the left side again, so no worker should have two of the same rows.
    if (sizer.limits.is_cpu && has_prologue(sizer))
      wanted = std::max(wanted, tiles / sizer.limits.workers);
    const int64_t tasks = std::max(tiles / wanted, std::min(tiles, sizer.limits.workers));
    schedule.tiles_per_task = std::min(ceil_div(tiles, tasks), 2 * wanted - 1);
  }
  return schedule;
}

}  // namespace logos
