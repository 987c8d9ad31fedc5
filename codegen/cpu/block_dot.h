// The inner loops of matrix multiplications whose weights are quantized and packed in panels.
#pragma once

#include "codegen/cpu/blocks.h"
#include "codegen/cpu/dot.h"

namespace logos::cpu {

struct BlockProduct {
  Place left;            ///< Reals, unless there are `records`.
  llvm::Value* records;  ///< What `write_records` made of a Q8_0 left side, or null.
  BlockPlace right;      ///< It starts at a panel's edge, and is taken whole in depth.
  Place result;
  Extent rows;
  int64_t depth;
  Extent cols;
};

/// Q8_0 activations are first rewritten as records, in the order in which the inner loop reads
/// them. A record holds one row's run of 32 quants, their scale, and the sums that correct for the
/// weights' zero point or minimum.
int64_t record_bytes(int64_t rows, int64_t depth);

/// A place among the records of a left side that has `rows` rows.
struct RecordPlace {
  llvm::Value* records;
  int64_t rows;
  int64_t first_row;
};

void write_records(VectorBuilder& builder, const BlockPlace& left, const Extent& rows,
                   int64_t depth, const BlockFormat& weights, const RecordPlace& place);

void multiply_blocks(VectorBuilder& builder, const BlockProduct& product);

}  // namespace logos::cpu
