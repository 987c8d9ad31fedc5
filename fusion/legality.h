// The one checker: can these nodes run as one stage, and as which tasks?
#pragma once

#include <vector>

#include "fusion/subject.h"
#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

/// The tasks, not yet scheduled, that store every value of `group` (sorted) that is read outside
/// it. Throws a Refusal if there are none. Cycles between stages are the Partition's concern.
std::vector<Task> form_tasks(const Subject& subject, const std::vector<NodeId>& group,
                             const Limits& limits);

}  // namespace logos
