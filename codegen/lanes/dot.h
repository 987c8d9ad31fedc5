// Matrix products on a block of threads.
#pragma once

#include "codegen/lanes/tiles.h"

namespace logos::lanes {

/// Computes a Dot into its home, with about `workspace_bytes` of shared memory at most.
///
/// A product of a few rows is bound by memory: its threads split the depth as well as the columns,
/// and stream the right side straight into registers. One of many rows is bound by arithmetic: it
/// stages both sides in shared memory, and each thread accumulates a block of the result.
void lower_dot(Tiles& tiles, tile::ValueId id, int64_t workspace_bytes);

}  // namespace logos::lanes
