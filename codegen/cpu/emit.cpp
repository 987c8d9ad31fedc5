#include "codegen/cpu/emit.h"

#include <llvm/IR/Module.h>

#include <algorithm>

#include "codegen/cpu/part.h"

namespace logos::cpu {
namespace {

using llvm::Value;

Value* load_element(VectorBuilder& builder, llvm::Type* type, Value* array, size_t index,
                    const std::string& name) {
  return builder.CreateLoad(type, builder.CreateConstGEP1_64(type, array, index), name);
}

}  // namespace

int64_t emit_kernel(llvm::Module& module, const tile::Kernel& kernel, const std::string& symbol,
                    const Processor& processor) {
  llvm::LLVMContext& context = module.getContext();
  llvm::Type* pointer = llvm::PointerType::get(context, 0);
  llvm::Type* integer = llvm::Type::getInt64Ty(context);
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(context),
                                       {pointer, pointer, integer, pointer}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, symbol, module);
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addParamAttr(3, llvm::Attribute::NoAlias);
  VectorBuilder builder(llvm::BasicBlock::Create(context, "entry", function), processor);

  Frame frame{};
  frame.scratch = function->getArg(3);
  for (size_t index = 0; index < kernel.buffers.size(); ++index) {
    frame.buffers.push_back(
        load_element(builder, pointer, function->getArg(0), index, kernel.buffers[index].name));
  }
  for (size_t index = 0; index < kernel.arguments.size(); ++index) {
    frame.arguments.push_back(
        load_element(builder, integer, function->getArg(1), index, kernel.arguments[index]));
  }

  int64_t scratch_bytes = 0;
  Value* task = function->getArg(2);
  for (const tile::Part& part : kernel.parts) {
    auto* body = llvm::BasicBlock::Create(context, name_of(part.skeleton), function);
    auto* next = llvm::BasicBlock::Create(context, "next", function);
    Value* rows = frame.arguments[part.grid_rows];
    Value* beyond =
        builder.CreateSub(task, builder.CreateMul(rows, frame.arguments[part.grid_cols]));
    builder.CreateCondBr(builder.CreateICmpSLT(beyond, builder.index(0)), body, next);

    builder.SetInsertPoint(body);
    frame.grid_row = builder.CreateURem(task, rows);
    frame.grid_col = builder.CreateUDiv(task, rows);
    scratch_bytes = std::max(scratch_bytes, emit_part(builder, kernel, part, frame));
    builder.CreateRetVoid();

    builder.SetInsertPoint(next);
    task = beyond;
  }
  builder.CreateRetVoid();
  return scratch_bytes;
}

}  // namespace logos::cpu
