// Lowers a plan to tile programs, which are the same for every target.
#pragma once

#include "ir/limits.h"
#include "ir/tile.h"

namespace logos {

/// Fills each task's skeleton. Stages that come out the same share one kernel. Throws an
/// Error for a launch of 2^31 tasks or more.
tile::Module lower(const Plan& plan, const Limits& limits);

}  // namespace logos
