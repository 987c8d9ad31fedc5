// Lowers one part of a kernel from operations on tiles to loops over vectors.
#pragma once

#include "codegen/cpu/evaluator.h"

namespace logos::cpu {

/// Returns the bytes of scratch memory that the part uses.
int64_t emit_part(VectorBuilder& builder, const tile::Kernel& kernel, const tile::Part& part,
                  const Frame& frame);

}  // namespace logos::cpu
