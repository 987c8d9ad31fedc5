// Matrix multiplication with many rows, blocked for the registers and the caches.
#pragma once

#include "codegen/cpu/dot.h"

namespace logos::cpu {

/// With fewer rows, memory bandwidth is the limit, and blocking gains nothing.
constexpr int64_t kFewestPanelRows = 13;

bool suits_panels(const Processor& processor, const Product& product);

/// The part of the first-level cache that the right side may fill.
int64_t slab_bytes(const Processor& processor);

/// The left operand is float32. On a processor with BF16 dot products, both operands may instead be
/// BF16, with an even depth and the right one in panels. A right operand that is not padded may be
/// transposed. `room` points to `slab_bytes` of scratch memory.
void multiply_by_panels(VectorBuilder& builder, const Product& product, llvm::Value* room);

}  // namespace logos::cpu
