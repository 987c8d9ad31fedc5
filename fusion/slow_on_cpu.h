// Refuses fusions that are legal, but that cost a CPU more than they save.
#pragma once

#include <set>

#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

/// Whether the task's anchor is a matrix multiplication in which neither side is a packed constant,
/// as in training.
bool multiplies_variables(const Graph& graph, const Task& task);

/// Throws a Refusal if the task is slow. It has an anchor, and `stored` is all that its stage
/// stores.
void check_speed_on_cpu(const Graph& graph, const Task& task, const std::set<NodeId>& stored,
                        const Limits& limits);

}  // namespace logos
