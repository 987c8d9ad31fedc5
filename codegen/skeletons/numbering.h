// Gives a part one order and one numbering, whatever the order in which it was written.
#pragma once

#include "ir/tile.h"

namespace logos::tile {

/// C++ does not specify which multiplication in `a * b + c * d` is evaluated first, so the order of
/// a part's values would depend on the compiler that built logosc. This puts each value just before
/// its first use. Stores and loops keep their order.
Part renumbered(const Part& part);

}  // namespace logos::tile
