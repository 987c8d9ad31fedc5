// FP8, AWQ, GPTQ and compressed-tensors all mean one formula, and differ only in where they put its
// terms. For the element in a given row and column, with group = groups(column):
//
//     value = (number(code[row, column]) - zero[row, group]) * scale[row, group]
#pragma once

#include "runtime/formats/quantized/quantized_weights.h"

namespace logos {

/// A table of fields of 4 or 8 bits. One starts at bit `row_bit(row) + column_bit(column)`.
struct Fields {
  StoredTensor tensor;
  std::function<int64_t(int64_t)> row_bit;
  std::function<int64_t(int64_t)> column_bit;
};

/// What number a code stands for.
enum class Coding : uint8_t { Unsigned, Signed, E4M3, E5M2 };

struct ScaledWeight {
  std::vector<int64_t> shape;  ///< The last axis is the columns, and all the others are the rows.
  Coding coding = Coding::Unsigned;
  int bits = 8;
  Fields codes;

  int64_t group_size = 1;                    ///< In columns. The last group may be short.
  std::optional<StoredTensor> group_list{};  ///< Each column's group, if they are not in order.

  StoredTensor scales{};  ///< A scale's index is `scale_row(row) + group * scale_step`.
  std::function<int64_t(int64_t)> scale_row{};
  int64_t scale_step = 1;

  /// By row and group, and coded as the codes are. Without them, an unsigned code's zero is the
  /// middle of its range, and any other's is 0.
  std::optional<Fields> zeros{};
  int zero_offset = 0;  ///< Added to a stored zero, which wraps around within its field.
};

/// The caller has checked the shapes of `codes`, `scales` and `zeros`.
EncodedWeight encoded(ScaledWeight weight);

}  // namespace logos
