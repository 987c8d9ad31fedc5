// Gives a part one order and one numbering, whatever the order in which it was written.
#pragma once

#include "ir/tile.h"

namespace logos::tile {

/// C++ leaves open the order in which `a * b + c * d` makes its two products. Here each value
/// stands just before its first use, and stores and loops keep their order.
Part renumbered(const Part& part);

}  // namespace logos::tile
