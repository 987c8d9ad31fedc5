// Deals the tiles of one part of a kernel out to a block's threads.
#pragma once

#include "codegen/lanes/builder.h"

namespace logos::lanes {

/// `task` counts from the part's first. Each product may use about `workspace_bytes` of shared
/// memory.
void lower_part(Builder& builder, const tile::Kernel& kernel, const tile::Part& part, Value task,
                const Hardware& hardware, int64_t workspace_bytes);

}  // namespace logos::lanes
