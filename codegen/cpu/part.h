// One part of a kernel: its tiles, as loops over vectors.
#pragma once

#include "codegen/cpu/evaluator.h"

namespace logos::cpu {

/// Gives the scratch bytes used.
int64_t emit_part(VectorBuilder& builder, const tile::Kernel& kernel, const tile::Part& part,
                  const Frame& frame);

}  // namespace logos::cpu
