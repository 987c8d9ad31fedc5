// Tensor cores multiply 16-bit numbers exactly, and accumulate in float32. To avoid rounding a
// float32 operand, it is split into several 16-bit pieces that add up to it, and every pair of
// pieces is multiplied.
#pragma once

#include <vector>

#include "codegen/lanes/product.h"

namespace logos::lanes {

/// Softmax weights are multiplied by this before they are cut into F16 pieces, which have little
/// range.
inline constexpr float kWeightScale = 0x1p15F;

/// The format of the pieces, and how many each operand has.
struct Pieces {
  explicit Pieces(const Product& product);

  int64_t of(Side side) const { return side == Side::Left ? left : right; }
  bool operator==(const Pieces&) const = default;

  DType dtype = DType::BF16;
  int64_t left = 1;
  int64_t right = 1;
  bool scales_left = false;  ///< By `kWeightScale`.
};

/// The operand, if it is quantized and its quants are multiplied directly. They are small integers,
/// which BF16 holds exactly, and each group's scale is applied to that group's sum.
std::optional<StoredSide> quants_of(const Product& product, Side side);

/// What is left of `x` after each of its pieces but the last, starting with `x` itself. A BF16
/// piece is the upper half of such a value.
std::vector<Value> bf16_remainders(Builder& builder, Value x, int64_t pieces);

/// A word for each piece of two neighbouring Reals of the left side.
std::vector<Value> pack_pieces(Builder& builder, Value a, Value b, const Pieces& pieces);

}  // namespace logos::lanes
