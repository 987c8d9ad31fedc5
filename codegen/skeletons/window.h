// The position of a tile in a tensor with any number of axes.
#pragma once

#include "codegen/skeletons/builder.h"

namespace logos::tile {

/// On one axis of the tensor, the tile's element (i, j) has the index `start + i * down + j *
/// across`, counting from 0. For indices that follow no such rule, `start` is itself a tile.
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

  /// The window on a tensor of `type` that is broadcast to this one's shape. An axis of the tile
  /// along which no index changes shrinks to 1.
  Window fitted(const TensorType& type, Builder& builder) const;

  /// Every index that a coordinate gives.
  Value indices(const Coordinate& coordinate) const;

  /// Equal keys mean equal tiles.
  std::vector<int64_t> key() const;
};

}  // namespace logos::tile
