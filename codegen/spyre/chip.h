// What IBM's Spyre accelerator can hold, and the blocks in which it keeps tiles.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ir/tile.h"

namespace logos::spyre {

inline constexpr int kCores = 32;

/// What a kernel may use of a core's 2 MiB.
inline constexpr int64_t kScratchpadBytes = 1600 * int64_t{1024};

/// The unit in which data moves.
inline constexpr int64_t kStickBytes = 128;

/// A core can address less than this many bytes from one base address.
inline constexpr int64_t kSpanBytes = int64_t{256} << 20;

/// A descriptor counts rows in 32 bits. This leaves room to step past the last.
inline constexpr int64_t kMostRows = int64_t{1} << 30;

/// A tensor descriptor's block starts at a multiple of this, and is at least this wide.
inline constexpr int64_t kDescriptorBytes = 16;

/// The padded size of an axis. Triton requires a power of two, and at least 16 for `tl.dot`.
constexpr int64_t lanes_of(const tile::Axis& axis) {
  constexpr uint64_t kFewestLanes = 16;
  if (axis.size == 1) return 1;
  return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(axis.size, kFewestLanes)));
}

/// A tile with its padding.
struct Block {
  int64_t rows = 1;
  int64_t cols = 1;
  bool operator==(const Block&) const = default;
};

constexpr Block block_of(const tile::Type& type) {
  return {lanes_of(type.rows), lanes_of(type.cols)};
}

}  // namespace logos::spyre
