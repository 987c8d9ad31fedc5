// The partial results of split tasks, and the scratch buffers that some other tasks need.
#pragma once

#include <optional>

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

/// If the scheduled task leaves partial results, as split attention, a split matmul and a fused
/// argmax do, makes it the Part and returns the Merge.
std::optional<Task> split_off_merge(const Graph& graph, Task& task, const Limits& limits);

/// The types of a Part's partial results, or of a Whole task's scratch buffers.
std::vector<TensorType> partial_types(const Graph& graph, const Task& part, const Limits& limits);

}  // namespace logos
