// The tile program's primitives as LLVM IR, on scalars or vectors.
#pragma once

#include <span>

#include "ir/tile.h"

namespace llvm {
class IRBuilderBase;
class Value;
}  // namespace llvm

namespace logos {

/// It uses only correctly rounded instructions, and no library, so every target that takes its
/// arithmetic from here gets the same bits.
llvm::Value* emit_primitive(llvm::IRBuilderBase& builder, tile::Primitive primitive,
                            std::span<llvm::Value* const> operands);

}  // namespace logos
