// The cost model, which decides whether a fusion that a general class proposes would pay.
#pragma once

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

/// Estimates one launch of these scheduled tasks, in units of one worker's multiply-add. It counts
/// the launch, the bytes moved, the arithmetic including all recomputation, and idle workers.
double cost_of(const Graph& graph, const std::vector<Task>& tasks, const Limits& limits);

}  // namespace logos
