// Decides whether some nodes can run as one stage, and divides them into tasks.
#pragma once

#include <vector>

#include "fusion/subject.h"
#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

/// Returns unscheduled tasks that store every value of `group` (sorted) that is read outside it, or
/// throws a Refusal. It does not check for cycles between stages, which the Partition does.
std::vector<Task> form_tasks(const Subject& subject, const std::vector<NodeId>& group,
                             const Limits& limits);

}  // namespace logos
