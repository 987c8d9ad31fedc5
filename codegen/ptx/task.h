// The IR of one task, for a kernel of its own or for a share of a megakernel.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <functional>
#include <vector>

#include "codegen/lanes/program.h"

namespace logos::ptx {

inline constexpr unsigned kGlobalSpace = 1;
inline constexpr unsigned kSharedSpace = 3;

/// What a task is given by the kernel around it.
struct Frame {
  std::vector<llvm::Value*> buffers;
  std::vector<llvm::Value*> arguments;
  std::vector<llvm::Value*> tensor_maps;
  llvm::Value* task = nullptr;
  llvm::Value* shared_memory = nullptr;

  /// Writes an AwaitLaunches. If it is set, a buffer may change while the kernel runs.
  std::function<void()> await_launches;
};

/// Emits the task at the builder's insertion point, and leaves that point after it.
void emit_task(llvm::IRBuilder<>& ir, const lanes::Program& program, const Frame& frame);

llvm::BasicBlock* new_block(llvm::IRBuilder<>& ir, const char* name);
void emit_if(llvm::IRBuilder<>& ir, llvm::Value* condition, const std::function<void()>& body);
void emit_barrier(llvm::IRBuilder<>& ir);

/// A load of what nothing writes while the kernel runs. It becomes ld.global.nc.
llvm::Value* load_constant(llvm::IRBuilder<>& ir, llvm::Type* type, llvm::Value* place);

}  // namespace logos::ptx
