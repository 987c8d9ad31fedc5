// The two passes that make memory safe to share among a block's threads.
#pragma once

#include "codegen/lanes/program.h"

namespace logos::lanes {

/// Sets each shared array's offset, and the program's `shared_bytes`.
void assign_shared_memory(Program& program);

/// Puts a barrier before each section that touches what another thread may still be writing, or
/// writes what another may still be reading. Arrays must have their offsets.
void insert_barriers(Program& program);

}  // namespace logos::lanes
