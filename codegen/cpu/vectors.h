// Loops, memory and arithmetic on explicit vectors, over LLVM's IRBuilder.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <vector>

#include "codegen/cpu/processor.h"
#include "codegen/llvm/arithmetic.h"
#include "ir/tile.h"

namespace logos::cpu {

using Values = std::vector<llvm::Value*>;

/// A tile's address and layout in memory. Strides are in elements.
struct Place {
  llvm::Value* base = nullptr;
  DType dtype = DType::F32;
  int64_t row_stride = 0;
  int64_t col_stride = 1;
  bool is_padded = false;    ///< Whole vectors may be read and written past a row's end.
  int64_t panel_stride = 0;  ///< If not 0, each panel of columns is this far from the last.
};

/// One vector's worth of a tile: `width` elements from (row, col), along one axis.
struct Cursor {
  llvm::Value* row;
  llvm::Value* col;
  tile::Direction along;
  int width;
  llvm::Value* count = nullptr;  ///< How many of the lanes exist, if not all.
  llvm::Value* mask = nullptr;   ///< If set, only these lanes may be read.

  auto operator<=>(const Cursor&) const = default;
};

class VectorBuilder : public llvm::IRBuilder<> {
 public:
  VectorBuilder(llvm::BasicBlock* block, const Processor& processor)
      : IRBuilder(block), processor_(processor) {}

  const Processor& processor() const { return processor_; }

  llvm::Value* index(int64_t value) { return getInt64(value); }
  llvm::Value* plus(llvm::Value* a, int64_t b) { return b == 0 ? a : CreateAdd(a, index(b)); }
  llvm::Value* times(llvm::Value* a, int64_t b) { return b == 1 ? a : CreateMul(a, index(b)); }
  llvm::Value* least(llvm::Value* a, llvm::Value* b) {
    return CreateSelect(CreateICmpSLT(a, b), a, b);
  }
  llvm::Type* real_vector(int width) { return llvm::FixedVectorType::get(getFloatTy(), width); }
  llvm::Value* zeros(int width) { return llvm::Constant::getNullValue(real_vector(width)); }

  /// An unaligned load.
  llvm::Value* load(llvm::Type* type, llvm::Value* pointer) {
    return CreateAlignedLoad(type, pointer, llvm::Align());
  }

  /// 0, 1, 2... as 32-bit integers.
  llvm::Value* lane_numbers(int width);

  /// `vector` in the first `count` lanes and `rest` in the others; all of `vector` if it is null.
  llvm::Value* blend(llvm::Value* count, llvm::Value* vector, llvm::Value* rest);

  using Body = std::function<Values(llvm::Value* index, const Values& carried)>;
  Values loop(llvm::Value* begin, llvm::Value* end, int64_t step, const Values& initial,
              const Body& body);
  void for_each(llvm::Value* begin, llvm::Value* end, int64_t step,
                const std::function<void(llvm::Value*)>& body);

  /// Covers `total` elements with whole vectors, and then at most one partial vector.
  using VectorBody =
      std::function<Values(llvm::Value* start, llvm::Value* count, const Values& carried)>;
  Values for_vectors(llvm::Value* total, int width, const Values& initial, const VectorBody& body);

  /// Emits `count` independent computations with their instructions interleaved. A processor's
  /// out-of-order window is too short to overlap long dependency chains that follow one another.
  Values interleaved(int count, const std::function<llvm::Value*(int)>& compute);

  llvm::Value* address(const Place& place, llvm::Value* row, llvm::Value* col);

  /// Loads a vector and widens it to float32 or int64. Lanes past `at.count` are undefined.
  llvm::Value* read(const Place& place, const Cursor& at);

  /// The same for lanes that each have an offset of their own, in elements.
  llvm::Value* gather(const Place& place, const Cursor& at, llvm::Value* offsets);

  /// Rounds to the place's type.
  void write(const Place& place, const Cursor& at, llvm::Value* vector);

  /// Transposes a square matrix, given as one vector for each row.
  Values transposed(Values vectors);

  /// On scalars or vectors alike.
  llvm::Value* apply(tile::Primitive primitive, const Values& operands) {
    return emit_primitive(*this, primitive, operands);
  }
  llvm::Value* multiply_add(llvm::Value* a, llvm::Value* b, llvm::Value* c);

  enum class CacheLevel : uint8_t { First, Second };

  /// The address need not be valid.
  void prefetch(llvm::Value* pointer, CacheLevel level = CacheLevel::First);

  /// Forces the vector into a register at this point. Otherwise LLVM reorders a block of integer
  /// additions until it has to spill.
  llvm::Value* pinned(llvm::Value* vector);

  llvm::Type* stored_type(DType dtype);

 private:
  llvm::Value* mask(llvm::Value* count, int width);

  /// The lanes that exist and may be read; null for all.
  llvm::Value* live_lanes(const Cursor& at);
  llvm::Value* lane_offsets(int width, int64_t stride);
  llvm::Value* widened(llvm::Value* stored, DType dtype);

  const Processor& processor_;
};

}  // namespace logos::cpu
