// Many rows times packed weights, in blocks that suit the registers and the caches.
#pragma once

#include "codegen/cpu/dot.h"

namespace logos::cpu {

/// With fewer rows a product is bound by memory, and gains nothing from blocks.
constexpr int64_t kFewestPanelRows = 13;

/// The right side is in panels, and the left side's terms are side by side. They are Reals, or else
/// BF16 like the right side's and even in number, if the processor can multiply those.
void multiply_by_panels(VectorBuilder& builder, const Product& product);

}  // namespace logos::cpu
