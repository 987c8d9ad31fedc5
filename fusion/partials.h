// The partial results and notes that some scheduled tasks leave.
#pragma once

#include <optional>

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

/// If the scheduled task's tiles leave partial results (attention split over keys, or a product's
/// maxima), makes it the Part and gives the Merge.
std::optional<Task> split_off_merge(const Graph& graph, Task& task, const Limits& limits);

/// The types of the partial results that a Part leaves.
/// A Whole task may have some too, as notes to itself.
std::vector<TensorType> partial_types(const Graph& graph, const Task& part, const Limits& limits);

}  // namespace logos
