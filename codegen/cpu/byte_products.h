// Int8 dot products, with the best instructions that the processor has for them.
#pragma once

#include "codegen/cpu/vectors.h"
#include "ir/formats.h"

namespace logos::cpu {

/// All vectors here have 32-bit lanes of four bytes each.
class ByteProducts {
 public:
  /// `panels` holds each panel's quants, with one vector for each step of four terms. Work that
  /// depends only on the weights is done here, once. If `is_reused`, more work moves here from
  /// `sums`, and its results are kept on the stack so that the registers are free for the
  /// accumulators.
  ByteProducts(VectorBuilder& builder, const BlockFormat& format, const std::vector<Values>& panels,
               bool is_reused);

  /// What `sums` in effect adds to each weight, and its caller must take off again.
  static int bias(const Processor& processor, const BlockFormat& format);

  /// Returns signed activations, from -127 to 127.
  using Activations = std::function<llvm::Value*(int row, int step)>;

  /// By row and then by panel: in each lane, the sum over all the steps of the four products of
  /// weights and activations.
  std::vector<Values> sums(int rows, const Activations& activations);

 private:
  /// A step's weights as the instructions take them.
  struct Operand {
    llvm::Value* weights;
    llvm::Value* signs = nullptr;  ///< If not null, `weights` are magnitudes.
  };

  struct Panel {
    std::vector<Operand> steps;
    llvm::Value* start = nullptr;  ///< Of each sum; null for zero.
  };

  struct Sum {
    llvm::Value* total;
    llvm::Value* pairs = nullptr;  ///< In 16 bits, and not yet in the total.
  };

  Panel prepare(const Values& steps);
  llvm::Value* put_aside(llvm::Value* vector);
  llvm::Value* take_up(llvm::Value* kept);
  void add_step(Sum& sum, const Operand& operand, llvm::Value* activations);
  void widen_pairs(Sum& sum);
  llvm::Value* add(llvm::Value* sum, llvm::Value* term);
  llvm::Value* with_sign_of(llvm::Value* bytes, llvm::Value* signs);
  llvm::Value* widened_products(llvm::Value* weights, llvm::Value* activations);
  llvm::Value* call(const std::string& intrinsic, const Values& operands);

  VectorBuilder& builder_;
  const BlockFormat& format_;
  bool is_reused_;
  std::vector<Panel> panels_;
};

}  // namespace logos::cpu
