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

  /// Whether each element is available only to the thread that owns it, because the tile is in
  /// registers or is computed from tiles that are. Such a tile can only be read elementwise, at its
  /// own shape.
  bool is_private = false;
};

/// Says which tiles use the register layout of a tensor core's results, in which each row belongs
/// to four neighbouring threads. A softmax between two matrix multiplications, or an epilogue after
/// one, can then stay in registers.
struct Fragments {
  int64_t rows = 0;  ///< Of the part's products, or 0 if they do not run on tensor cores.
  int64_t most_cols = 0;

  bool hold(const tile::Type& type) const {
    return type.rows.size == rows && type.cols.size <= most_cols;
  }
};

/// By ValueId.
std::vector<Placement> place_tiles(const tile::Kernel& kernel, const tile::Part& part,
                                   const Fragments& fragments);

inline int64_t elements_in(const tile::Type& type) { return type.rows.size * type.cols.size; }
bool same_shape(const tile::Type& a, const tile::Type& b);

}  // namespace logos::lanes
