// Tiles for attention.
#include <algorithm>

#include "fusion/schedule/sizer.h"
#include "ir/masks.h"

namespace logos {
namespace {

/// With pages of one row, as in sparse attention, a step fetches this many keys.
constexpr int64_t kChosenKeys = 8;

/// In a sweep, one task takes all the heads. It has code for each, and prefetches the next keys
/// while it works, so both must fit a core's caches.
constexpr int64_t kMostHeadsInSweep = 32;
constexpr int64_t kMostGroupsInSweep = 8;
constexpr int64_t kKeysInSweep = 16;

/// A step's scores share a thread's registers with its sums, and with float32 keys and values on
/// their way to being cut into pieces.
int64_t keys_in_registers(const Sizer& sizer, int64_t width) {
  constexpr int64_t kUsualWidth = 64;
  const DType format = constant_type(sizer.graph, sizer.graph[sizer.task.anchor].operands[1]);
  const bool are_copied = format == DType::F16 || format == DType::BF16;
  return sizer.limits.attention.depth / (width > kUsualWidth ? 2 : 1) / (are_copied ? 1 : 2);
}

/// With one query, the work is shared out by heads and by ranges of keys.
Schedule for_one_query(const Sizer& sizer, Schedule schedule, const Visibility& visibility,
                       int64_t keys, int64_t width, bool streams) {
  const Node& node = sizer.graph[sizer.task.anchor];
  const auto& attention = node.as<op::Attention>();
  const int64_t span = visibility.most_keys != 0 ? visibility.most_keys : keys;
  const int64_t most_splits = std::clamp<int64_t>(
      std::min(span, keys) / sizer.limits.keys_per_split, 1, sizer.limits.max_key_splits);
  const int64_t group = attention.heads / attention.groups;
  for (int64_t packed = 2; packed <= sizer.within_budget(sizer.limits.packed_heads, width);
       ++packed) {
    const bool starves = sizer.limits.max_key_splits == 1 && node.type.is_one_row() &&
                         attention.heads / packed < sizer.limits.workers;
    if (group % packed == 0 && !starves && visibility.tiles_heads) schedule.tiles_per_task = packed;
  }

  // One group's keys are short runs that lie far apart, which a CPU reads at half the speed of
  // whole rows. So a task takes as many groups as it can while leaving work for the other workers.
  const bool is_plain =
      attention.page_rows != 1 && visibility.tiles_heads && visibility.rest == kNone;
  const bool can_sweep = streams && is_plain && attention.groups > 1 && sizer.limits.is_cpu &&
                         sizer.limits.packed_heads > 1 && attention.heads <= kMostHeadsInSweep &&
                         attention.groups <= kMostGroupsInSweep;
  if (!node.type.is_one_row()) {
    // A batch may be down to one row, so the groups alone must occupy the workers.
    const int64_t groups_in_task = attention.groups / sizer.limits.workers;
    if (can_sweep && groups_in_task > 1 && attention.groups % groups_in_task == 0) {
      schedule.tiles_per_task = groups_in_task * group;
      schedule.tile_depth = std::min(schedule.tile_depth, kKeysInSweep);
    }
    return schedule;
  }
  if (can_sweep && most_splits > 1 && most_splits == sizer.limits.workers) {
    schedule.tiles_per_task = attention.heads;
    schedule.tile_depth = std::min(schedule.tile_depth, kKeysInSweep);
  }
  // Splitting costs a stage, so it goes no further than giving each worker an equal share.
  const int64_t packs = attention.heads / schedule.tiles_per_task;
  schedule.key_splits =
      std::min(most_splits, sizer.limits.workers / std::gcd(packs, sizer.limits.workers));
  return schedule;
}

}  // namespace

Schedule attend_schedule(const Sizer& sizer) {
  const Node& node = sizer.graph[sizer.task.anchor];
  const auto& attention = node.as<op::Attention>();
  const int64_t keys = attention.page_rows != 0
                           ? key_count(sizer.graph, node).offset
                           : sizer.graph[node.operands[1]].type.from_end(2).size;
  const int64_t width =
      std::max(sizer.run, sizer.graph[node.operands[0]].type.cols() / attention.heads);
  const bool one_row = node.type.is_one_row() || sizer.task.row_by_row;
  Schedule schedule;
  schedule.tile_cols = sizer.run;
  schedule.tile_rows = sizer.fit_rows(sizer.limits.attention.rows, width);
  // A product that takes its depth whole streams keys and values, unless the task computes them.
  const bool streams = sizer.limits.block_product.depth == 0 &&
                       !std::ranges::binary_search(sizer.task.nodes, node.operands[1]) &&
                       !std::ranges::binary_search(sizer.task.nodes, node.operands[2]);
  schedule.tile_depth = sizer.within_budget(
      sizer.fit(one_row ? sizer.limits.decode_keys : sizer.limits.attention.depth, keys),
      streams ? schedule.tile_rows : width);
  if (sizer.uses_matrix_units())
    schedule.tile_depth = std::min(schedule.tile_depth, keys_in_registers(sizer, width));
  if (attention.page_rows == 1) {
    schedule.tile_depth = sizer.within_budget(std::min(kChosenKeys, keys), width);
  } else if (attention.page_rows != 0) {
    schedule.tile_depth = std::min(schedule.tile_depth, attention.page_rows);
  }
  const Visibility visibility = visibility_of(sizer.graph, node);
  if (!visibility.tiles_keys) schedule.tile_depth = 1;
  return one_row ? for_one_query(sizer, schedule, visibility, keys, width, streams) : schedule;
}

}  // namespace logos
