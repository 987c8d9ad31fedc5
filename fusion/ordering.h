// Orders the stages so that fewer temporaries are live at once.
#pragma once

#include "fusion/partition.h"

namespace logos {

/// Returns the partition's own order, unless much memory is saved by running a group early whenever
/// it stores no more than it frees. A weight is then updated as soon as its gradient is known.
std::vector<Partition::Place> running_order(const Subject& subject, const Partition& partition);

}  // namespace logos
