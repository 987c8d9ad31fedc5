// One part of a kernel: its tiles, as loops over vectors.
#pragma once

#include "codegen/cpu/vectors.h"

namespace logos::cpu {

/// What a task is given.
struct Frame {
  Values buffers;
  Values arguments;
  llvm::Value* scratch;
  llvm::Value* grid_row;
  llvm::Value* grid_col;
};

/// Gives the scratch bytes used.
int64_t emit_part(VectorBuilder& builder, const tile::Kernel& kernel, const tile::Part& part,
                  const Frame& frame);

}  // namespace logos::cpu
