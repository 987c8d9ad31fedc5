// The block formats. All of them mean one formula, so a format is a row of numbers and a function
// that unpacks GGUF's bytes, and no back end knows one by name:
//
//     value = scale * group_scale * (quant - zero) - minimum * group_minimum
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/tensor.h"

namespace logos {

struct BlockFormat {
  std::string_view name;  ///< GGUF's, in lower case.

  int size;   ///< Elements that share a scale and a minimum: 32 or 256.
  int bytes;  ///< Of a block in a GGUF file, and so in a Tensor.

  /// A quant of 8 low bits is signed. One of 4 is not, and may have high bits above them.
  int low_bits;
  int high_bits = 0;
  int zero = 0;

  int group = 0;  ///< Elements that share a group scale (and minimum), or 0 if there are none.
  bool has_minima = false;

  int groups() const { return group == 0 ? 0 : size / group; }
};

/// Null for a type whose elements stand alone.
const BlockFormat* block_format(DType dtype);

std::vector<DType> block_types();

/// Any format's block, taken apart. The scale and the minimum are F16 bits.
struct Block {
  uint16_t scale;
  uint16_t minimum;
  std::array<int8_t, 16> group_scales;
  std::array<int8_t, 16> group_minima;
  std::array<int8_t, 256> quants;
};

void unpack_block(DType dtype, const std::byte* bytes, Block& block);
double value_at(const BlockFormat& format, const Block& block, int index);

/// Whether `encode_block` can write the format: Q8_0, Q4_0 and Q5_0.
bool can_encode(DType dtype);

/// What values can be rounded to, by name in lower case: f16, bf16, q8_0 or int8, q4_0 and q5_0.
std::optional<DType> narrow_format(std::string_view name);

/// Q8_0, which kernels write too: with d = max |x| / 127 in binary32, the scale is d as F16 and
/// each quant is x / d to the nearest, halves to even (0 if d is 0). A NaN makes the scale NaN.
void encode_block(DType dtype, std::span<const float> values, std::byte* bytes);

/// A row of a row-major buffer holds each kind of field in a run of its own. Element i's low bits
/// start at bit i * low_bits of the row, and its high bits at bit i * high_bits of their run.
struct Planes {
  int64_t high;  ///< This and the rest are bytes into the row.
  int64_t group_scales;
  int64_t group_minima;
  int64_t scales;
  int64_t minima;
  int64_t row_bytes;  ///< A multiple of 16.
};
Planes planes_of(const BlockFormat& format, int64_t cols);

/// A panel of `width` columns is a sequence of these, each a block deep. A field is a vector with
/// one lane for each column, and there is a vector of group scales and of minima for each group.
///
/// Quants come in runs of 32, as vectors whose 32-bit lanes hold four in a row: eight such steps
/// of 8 bits, or four vectors with step s in the low nibbles and step s + 4 in the high. Then come
/// `high_bits` vectors that hold the steps' high bits in order, from each byte's lowest bit.
struct PanelBlock {
  int64_t minima;  ///< This and the rest are bytes into the block, which starts with its scales.
  int64_t group_scales;
  int64_t group_minima;
  int64_t quants;
  int64_t run_bytes;
  int64_t bytes;
};
PanelBlock panel_block_of(const BlockFormat& format, int64_t width);

/// The elements of one run of quants, and of one block that a kernel can write.
inline constexpr int kRun = 32;

}  // namespace logos
