// The two ends of a reduction that is taken a vector at a time.
#pragma once

#include "codegen/cpu/vectors.h"

namespace logos::cpu {

/// A vector of the number that changes nothing.
llvm::Value* identity(VectorBuilder& builder, tile::Primitive primitive, tile::Element element);

/// A vector of one lane.
llvm::Value* combine_lanes(VectorBuilder& builder, tile::Primitive primitive, llvm::Value* vector);

}  // namespace logos::cpu
