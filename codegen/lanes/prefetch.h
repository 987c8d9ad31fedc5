// Prefetches that a task can issue while it waits for earlier launches to finish.
#pragma once

#include <functional>

#include "codegen/lanes/tiles.h"

namespace logos::lanes {

/// If the part is limited by memory bandwidth, prefetches each tile whose address depends only on
/// the task and the arguments. In a loop, it covers the first iteration. `task` counts from the
/// part's first task, and `compute` evaluates a scalar whose operands are already known.
void prefetch_loads(Tiles& tiles, Value task, const std::function<Value(tile::ValueId)>& compute);

}  // namespace logos::lanes
