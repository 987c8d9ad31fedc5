// Where a tile lies in a tensor of any rank.
#pragma once

#include "codegen/skeletons/builder.h"

namespace logos::tile {

/// On one axis, the tile's item at i and j has the index start + i down + j across, from 0. The
/// start may be a tile, of indices that follow no such rule.
struct Coordinate {
  Value start;
  int64_t down = 0;
  int64_t across = 0;
};

struct Window {
  std::vector<Coordinate> at;  ///< For each axis.
  Axis rows{};
  Axis cols{};
  std::optional<Value> mask{};  ///< Where it is false, the indices may be out of range.

  /// For a tensor that repeats to this one's shape. An axis along which nothing moves shrinks to 1.
  Window fitted(const TensorType& type, Builder& builder) const;

  /// Every index that a coordinate gives.
  Value indices(const Coordinate& coordinate) const;

  /// Equal keys mean equal tiles.
  std::vector<int64_t> key() const;
};

}  // namespace logos::tile
