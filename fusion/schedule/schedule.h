// Schedules: a task's default tile sizes, the alternatives that tuning tries, and the rules for
// both.
#pragma once

#include <optional>

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

Schedule default_schedule(const Graph& graph, const Task& task, const Limits& limits);

/// Returns why this schedule would be wrong for the task, or would not fit the target, if it would.
std::optional<std::string> fault_in(const Schedule& schedule, const Graph& graph, const Task& task,
                                    const Limits& limits);

/// The legal schedules that halve or double one of this one's sizes.
std::vector<Schedule> schedules_near(const Schedule& schedule, const Graph& graph, const Task& task,
                                     const Limits& limits);

/// The number of independent pieces of work in a scheduled task, at the largest run-time sizes.
int64_t grid_size(const Task& task);

}  // namespace logos
