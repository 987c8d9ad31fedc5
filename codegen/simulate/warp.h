// What the lanes of a warp do together. Each brings a record, and leaves with its results there.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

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

/// Metal's simdgroup_multiply_accumulate, as the stand-in library lays it out.
struct MatrixRecord {
  std::array<float, 2> a;
  std::array<float, 2> b;
  std::array<float, 2> sums;
};
void multiply_matrices(const Records& records);

}  // namespace logos::simulate
