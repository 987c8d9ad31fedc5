// Simulates the instructions that a whole warp executes together. Each lane passes a record with
// its operands, and receives its results in the same record.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codegen/lanes/program.h"

namespace logos::simulate {

/// By lane.
using Records = std::array<void*, lanes::kWarpSize>;
using WarpOp = void (*)(const Records& records);

struct ShuffleRecord {
  uint32_t offered;
  uint32_t mask;
  uint32_t received;
};
void shuffle(const Records& records);

/// PTX's ldmatrix, of four squares.
struct FragmentRecord {
  const std::byte* row;
  uint32_t* words;
};
void read_fragments(const Records& records);
void read_fragments_transposed(const Records& records);

/// PTX's mma.m16n8k16.
struct ProductRecord {
  std::array<uint32_t, 4> a;
  std::array<uint32_t, 2> b;
  std::array<float, 4> sums;
};
void multiply_f16_fragments(const Records& records);
void multiply_bf16_fragments(const Records& records);

/// One warp's share of PTX's wgmma.mma_async.m64nNk16.
struct WarpgroupRecord {
  enum Flag : uint32_t {
    Half = 1,
    Adds = 2,
    LeftInWords = 4,
    TransposesLeft = 8,
    TransposesRight = 16
  };

  std::array<float, 128> sums;
  std::array<uint32_t, 4> words;
  uint64_t left;
  uint64_t right;
  uint32_t cols;
  uint32_t flags;

  /// The simulator adds these. The first lane's `reads` is told the place of each 16 bytes read.
  std::span<const std::byte> shared_memory;
  int warp;
  std::vector<uint32_t>* reads;
};
void multiply_as_warpgroup(const Records& records);

/// Where the 16 bytes lie that a wgmma descriptor gives for eight neighbours, `across` and `k`
/// being those of the first. They run across if the side is transposed, and otherwise along the
/// depth.
uint32_t described_place(uint64_t descriptor, bool is_transposed, int across, int k);

/// Metal's simdgroup_multiply_accumulate, as the stand-in library lays it out.
struct MatrixRecord {
  std::array<float, 2> a;
  std::array<float, 2> b;
  std::array<float, 2> sums;
};
void multiply_matrices(const Records& records);

}  // namespace logos::simulate
