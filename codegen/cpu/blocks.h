// Decodes tiles of a buffer in any block format, and encodes Q8_0.
#pragma once

#include "codegen/cpu/vectors.h"
#include "ir/formats.h"

namespace logos::cpu {

/// A tile of such a buffer, which starts at (row, col).
struct BlockPlace {
  llvm::Value* buffer;
  const Layout* layout;
  llvm::Value* row;
  llvm::Value* col;

  const BlockFormat& format() const { return *block_format(layout->dtype); }
};

/// Where one run of a row of Q8_0 Planes lies.
struct RunAddress {
  llvm::Value* quants;
  llvm::Value* scale;
};
RunAddress address_of_run(VectorBuilder& builder, const BlockPlace& place, llvm::Value* row,
                          llvm::Value* col);

llvm::Value* read_blocks(VectorBuilder& builder, const BlockPlace& place, const Cursor& at);

/// `vectors` are the 32 values of the block at (row, col) of the tile.
void write_block(VectorBuilder& builder, const BlockPlace& place, llvm::Value* row,
                 llvm::Value* col, const Values& vectors);

}  // namespace logos::cpu
