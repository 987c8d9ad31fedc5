// Keeps a block's padding out of reductions and matrix multiplications.
#pragma once

#include "ir/tile.h"

namespace logos::spyre {

/// The kernel with a Select before each Reduce and Dot whose padding could change its result, so
/// that everything but a store may run over whole blocks.
tile::Kernel with_masks(tile::Kernel kernel);

}  // namespace logos::spyre
