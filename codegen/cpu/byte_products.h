// Sums of products of bytes, by whichever instructions the processor has for them.
#pragma once

#include <span>

#include "codegen/cpu/vectors.h"
#include "ir/formats.h"

namespace logos::cpu {

/// All vectors here have 32-bit lanes of four bytes each.
class ByteProducts {
 public:
  /// `weights` are quants of the format. Work that depends on them alone is done here, once.
  ByteProducts(VectorBuilder& builder, const BlockFormat& format, Values weights);

  /// What `sum` in effect adds to each weight, and its caller must take off again.
  static int bias(const Processor& processor, const BlockFormat& format);

  /// In each lane, the sum over all the vectors of the four products of weights and activations.
  /// Activations are signed and within 127.
  llvm::Value* sum(std::span<llvm::Value* const> activations);

 private:
  llvm::Value* call(const std::string& intrinsic, const Values& operands);
  llvm::Value* sum_by_pairs(std::span<llvm::Value* const> activations);
  llvm::Value* widened_products(llvm::Value* weights, llvm::Value* activations);
  llvm::Value* with_sign_of(llvm::Value* bytes, llvm::Value* signs);

  VectorBuilder& builder_;
  const BlockFormat& format_;
  Values weights_;
  Values unsigned_weights_;  ///< For the instructions that need one side so.
};

}  // namespace logos::cpu
