// Distributes the tiles of one part of a kernel over the threads of a block.
#pragma once

#include "codegen/lanes/builder.h"

namespace logos::lanes {

/// `task` counts from the part's first task. Each matrix multiplication may use about
/// `workspace_bytes` of shared memory.
void lower_part(Builder& builder, const tile::Kernel& kernel, const tile::Part& part, Value task,
                const Hardware& hardware, int64_t workspace_bytes);

}  // namespace logos::lanes
