// The first and last steps of a vectorized reduction.
#pragma once

#include "codegen/cpu/vectors.h"

namespace logos::cpu {

/// The primitive's identity element in every lane.
llvm::Value* identity(VectorBuilder& builder, tile::Primitive primitive, tile::Element element);

/// Reduces the lanes, and returns the result as a vector of one lane.
llvm::Value* combine_lanes(VectorBuilder& builder, tile::Primitive primitive, llvm::Value* vector);

}  // namespace logos::cpu
