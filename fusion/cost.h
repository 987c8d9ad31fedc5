// Estimates of how long a stage takes, by which the planner settles what the general classes offer.
#pragma once

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

/// Of a launch of these scheduled tasks, in the time of one worker's multiply-add. It counts the
/// launch, the bytes moved, the arithmetic with all that is recomputed, and the workers left idle.
double cost_of(const Graph& graph, const std::vector<Task>& tasks, const Limits& limits);

}  // namespace logos
