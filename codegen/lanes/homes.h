// Decides where each tile of a task is kept.
#pragma once

#include <vector>

#include "ir/tile.h"

namespace logos::lanes {

enum class Home : uint8_t {
  Nowhere,    ///< Whoever reads an element computes it.
  Registers,  ///< Each element with the thread that the tile's shape deals it to.
  Shared,
};

struct Placement {
  Home home = Home::Nowhere;

  /// Whether an element can only be had by its own thread: it is in registers, or is computed from
  /// tiles that are. Such a tile is only ever read at its own shape, element by element.
  bool is_private = false;
};

/// By ValueId.
std::vector<Placement> place_tiles(const tile::Part& part);

inline int64_t elements_in(const tile::Type& type) { return type.rows.size * type.cols.size; }
bool same_shape(const tile::Type& a, const tile::Type& b);

}  // namespace logos::lanes
