// From a plan to tile programs.
#pragma once

#include "ir/limits.h"
#include "ir/tile.h"

namespace logos {

/// Fills each task's skeleton. Stages that come out the same share one kernel.
tile::Module lower(const Plan& plan, const Limits& limits);

}  // namespace logos
