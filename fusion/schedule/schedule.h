// How a task is cut into tiles: the default, the other candidates, and what any must obey.
#pragma once

#include <optional>

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

Schedule default_schedule(const Graph& graph, const Task& task, const Limits& limits);

/// Why the task would be wrong, or would not fit the target, under this schedule; or nothing.
std::optional<std::string> fault_in(const Schedule& schedule, const Graph& graph, const Task& task,
                                    const Limits& limits);

/// The legal schedules that halve or double one of this one's sizes.
std::vector<Schedule> schedules_near(const Schedule& schedule, const Graph& graph, const Task& task,
                                     const Limits& limits);

/// How many pieces of work a scheduled task is, at the largest sizes.
int64_t grid_size(const Task& task);

}  // namespace logos
