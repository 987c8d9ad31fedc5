// The block-quantized formats. One formula decodes them all, so a format is only a row of numbers
// and a function that unpacks its bytes, and no back end needs code for a particular one:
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
  std::string_view name;  ///< In lower case. It is GGUF's name, if GGUF has the format.

  int size;   ///< Elements that share a scale and a minimum: 32 or 256.
  int bytes;  ///< The size of a block in a Tensor, and in a GGUF file.

  /// A quant has 8 low bits and is signed, or has 4 and is unsigned. Only the latter has high bits.
  int low_bits;
  int high_bits = 0;
  int zero = 0;

  int group = 0;  ///< Elements that share a group scale (and minimum), or 0 if there are none.
  bool has_minima = false;

  int groups() const { return group == 0 ? 0 : size / group; }
};

/// Returns null if the type is not a block format.
const BlockFormat* block_format(DType dtype);

std::vector<DType> block_types();

/// An unpacked block of any format. The scale and the minimum are float16 bit patterns.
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

/// Parses the name of a format that values can be rounded to: f16, bf16, q8_0 (or int8), q4_0 or
/// q5_0.
std::optional<DType> narrow_format(std::string_view name);

/// Kernels must encode Q8_0 exactly as this does. With d = max |x| / 127 in float32, the scale is d
/// as float16, and each quant is x / d rounded to nearest even (or 0 if d is 0). A NaN makes the
/// scale NaN.
void encode_block(DType dtype, std::span<const float> values, std::byte* bytes);

/// The layout of one row of a quantized row-major buffer, in which each kind of field is
/// contiguous. Element i's low bits start at bit i * low_bits of the row, and its high bits at bit
/// i * high_bits of their plane.
struct Planes {
  int64_t high;  ///< This and the next four are byte offsets into the row.
  int64_t group_scales;
  int64_t group_minima;
  int64_t scales;
  int64_t minima;
  int64_t row_bytes;  ///< A multiple of 16.
};
Planes planes_of(const BlockFormat& format, int64_t cols);

/// The layout of one block of a quantized panel, which is `width` columns wide. Each field is a
/// vector with one lane for each column, and each group has a vector of scales and one of minima.
///
/// Quants come in runs of 32, as vectors whose 32-bit lanes hold four in a row: eight such steps
/// of 8 bits, or four vectors with step s in the low nibbles and step s + 4 in the high. Then come
/// `high_bits` vectors that hold the steps' high bits in order, from each byte's lowest bit.
struct PanelBlock {
  int64_t minima;  ///< This and the next three are byte offsets. The scales come first.
  int64_t group_scales;
  int64_t group_minima;
  int64_t quants;
  int64_t run_bytes;
  int64_t bytes;
};
PanelBlock panel_block_of(const BlockFormat& format, int64_t width);

/// The number of elements in a run of quants, and in a block that a kernel can write.
inline constexpr int kRun = 32;

}  // namespace logos
