// PTX instructions for which LLVM has no intrinsic, as inline assembly.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>
#include <string_view>

#include "codegen/lanes/program.h"

namespace logos::ptx {

/// An instruction with no operands, which no load or store may cross.
void emit_text(llvm::IRBuilder<>& ir, std::string_view text);

/// wgmma and TMA access shared memory through the async proxy, so they need this fence to be
/// ordered with ordinary accesses.
void emit_proxy_fence(llvm::IRBuilder<>& ir);

llvm::Value* emit_exp(llvm::IRBuilder<>& ir, llvm::Value* x);

/// wgmma's descriptor for the matrix that starts `side.further` elements after `place`.
llvm::Value* emit_descriptor(llvm::IRBuilder<>& ir, llvm::Value* place,
                             const lanes::SharedSide& side);

/// `sides` are the left one's descriptor or words, and then the right one's descriptor. These two
/// give the new sums as a structure.
llvm::Value* emit_wgmma(llvm::IRBuilder<>& ir, const lanes::StartProduct& product,
                        std::span<llvm::Value* const> sides, std::span<llvm::Value* const> sums);
llvm::Value* emit_wgmma_wait(llvm::IRBuilder<>& ir, int pending,
                             std::span<llvm::Value* const> sums);

/// `value` is the operand after the signal's index, if this kind has one.
void emit_signal(llvm::IRBuilder<>& ir, lanes::Signal::Kind kind, llvm::Value* signal,
                 llvm::Value* value);
void emit_box_copy(llvm::IRBuilder<>& ir, llvm::Value* map, llvm::Value* row, llvm::Value* col,
                   llvm::Value* to, llvm::Value* signal);

}  // namespace logos::ptx
