#include "fusion/schedule/schedule.h"

#include <algorithm>

#include "fusion/schedule/sizer.h"

namespace logos {

Schedule default_schedule(const Graph& graph, const Task& task, const Limits& limits) {
  const Sizer sizer{graph, task, limits};
  switch (task.skeleton) {
    case Skeleton::Row: return row_schedule(sizer);
    case Skeleton::Contract: return contract_schedule(sizer);
    case Skeleton::Attend: return attend_schedule(sizer);
    case Skeleton::Scan: return scan_schedule(sizer);
    case Skeleton::Select: break;
  }
  return select_schedule(sizer);
}

std::optional<std::string> fault_in(const Schedule& schedule, const Graph& graph, const Task& task,
                                    const Limits& limits) {
  const Sizer sizer{graph, task, limits};
  const Schedule usual = default_schedule(graph, task, limits);
  if (schedule == usual) return std::nullopt;
  const bool has_free_tiles =
      task.skeleton == Skeleton::Row ||
      (task.skeleton == Skeleton::Contract && sorted_pairs_of(graph[task.anchor]) == kNone);
  if (!has_free_tiles) return "this skeleton has only its default";
  if (std::min({schedule.tile_rows, schedule.tile_cols, schedule.tiles_per_task}) < 1)
    return "a size is below 1";
  if (schedule.tile_depth != usual.tile_depth || schedule.key_splits != 1)
    return "its operands fix the depth";
  if (schedule.tile_rows > std::max(usual.tile_rows, sizer.height()) ||
      schedule.tile_cols > std::max(usual.tile_cols, sizer.run))
    return "the tile is larger than the task";
  if (schedule.tile_rows * std::max(schedule.tile_cols,
                                    std::min(sizer.widest_reduction(), limits.reduction_step())) >
      limits.tile_elements)
    return "the tile does not fit the target";
  if (task.row_by_row && schedule.tile_rows != 1) return "it must go one row at a time";
  if (task.row_run % schedule.tile_rows != 0) return "a tile would cross a run of rows";
  if (task.whole_head && schedule.tile_cols != sizer.run) return "a tile must hold a whole head";
  if (schedule.tile_cols % task.column_unit != 0) return "a tile would cut a block";
  return std::nullopt;
}

std::vector<Schedule> schedules_near(const Schedule& schedule, const Graph& graph, const Task& task,
                                     const Limits& limits) {
  std::vector<Schedule> near;
  for (const auto size : {&Schedule::tile_rows, &Schedule::tile_cols, &Schedule::tiles_per_task}) {
    for (const bool doubles : {false, true}) {
      Schedule other = schedule;
      other.*size = doubles ? other.*size * 2 : other.*size / 2;
      if (!fault_in(other, graph, task, limits)) near.push_back(other);
    }
  }
  return near;
}

int64_t grid_size(const Task& task) {
  const Schedule& schedule = task.schedule;
  const int64_t columns =
      ceil_div(task.heads * ceil_div(task.domain.cols() / task.heads, schedule.tile_cols),
               schedule.tiles_per_task);
  if (task.skeleton == Skeleton::Scan && schedule.tile_rows == 1) return columns;
  return ceil_div(task.domain.rows(), schedule.tile_rows) * columns * schedule.key_splits;
}

}  // namespace logos
