// What a task can ask of memory while it still waits for the launches before its own.
#pragma once

#include <functional>

#include "codegen/lanes/tiles.h"

namespace logos::lanes {

/// If the part is bound by memory, has the cache fetch each tile whose place follows from the task
/// and the arguments alone; in a loop, those of the first pass. `task` counts from the part's
/// first, and `compute` gives the value of a scalar whose operands have theirs.
void prefetch_loads(Tiles& tiles, Value task, const std::function<Value(tile::ValueId)>& compute);

}  // namespace logos::lanes
