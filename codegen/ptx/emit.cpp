#include "codegen/ptx/emit.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/arithmetic.h"

namespace logos::ptx {
namespace {

using namespace lanes;
using lanes::Block;
namespace Intrinsic = llvm::Intrinsic;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

class KernelEmitter {
 public:
  KernelEmitter(const Program& program, llvm::Module& module)
      : program_(program),
        module_(module),
        ir_(module.getContext()),
        values_(program.values.size()),
        arrays_(program.arrays.size()) {}

  void emit() {
    declare_kernel();
    ir_.SetInsertPoint(new_block("entry"));
    bind_arrays();
    for (size_t value = 0; value < values_.size(); ++value) {
      values_[value] = leaf(program_.values[value]);
    }
    emit(program_.body);
    ir_.CreateRetVoid();
  }

 private:
  llvm::Type* type_of(Type type) {
    switch (type) {
      case Type::Index: return ir_.getInt32Ty();
      case Type::Int: return ir_.getInt64Ty();
      case Type::Real: return ir_.getFloatTy();
      case Type::Bool: return ir_.getInt1Ty();
    }
    throw std::logic_error("unknown type");
  }

  llvm::Type* stored_type(const Array& array) {
    if (array.dtype == DType::F16) return ir_.getHalfTy();
    return array.dtype == DType::BF16 ? ir_.getInt16Ty() : type_of(array.type);
  }

  llvm::BasicBlock* new_block(const char* name) {
    return llvm::BasicBlock::Create(module_.getContext(), name, kernel_);
  }

  void declare_kernel() {
    std::vector<llvm::Type*> parameters(program_.buffer_count, ir_.getPtrTy(kGlobalSpace));
    parameters.insert(parameters.end(), program_.arguments.size(), ir_.getInt64Ty());
    kernel_ = llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), parameters, false),
                                     llvm::Function::ExternalLinkage, program_.name, module_);
    kernel_->setCallingConv(llvm::CallingConv::PTX_Kernel);
    kernel_->addFnAttr("nvvm.reqntid", std::to_string(program_.threads));
    // Left alone, ptxas saves registers for the sake of occupancy, and waits for each load in turn.
    kernel_->addFnAttr("nvvm.minctasm", "1");
  }

  void bind_arrays() {
    auto* bytes = llvm::ArrayType::get(ir_.getInt8Ty(), program_.shared_bytes);
    auto* shared = new llvm::GlobalVariable(
        module_, bytes, false, llvm::GlobalValue::InternalLinkage, llvm::UndefValue::get(bytes),
        "shared_of_" + program_.name, nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
    shared->setAlignment(llvm::Align(kVectorBytes));

    for (size_t id = 0; id < arrays_.size(); ++id) {
      const Array& array = program_.arrays[id];
      if (array.space == Space::Global) {
        arrays_[id] = kernel_->getArg(id);
      } else if (array.space == Space::Shared) {
        arrays_[id] = ir_.CreateConstInBoundsGEP1_64(ir_.getInt8Ty(), shared, array.shared_offset);
      } else {
        arrays_[id] = ir_.CreateAlloca(llvm::ArrayType::get(type_of(array.type), array.size));
      }
    }
    if (program_.shared_bytes == 0) shared->eraseFromParent();
  }

  llvm::Value* leaf(const Instruction& instruction) {
    if (const auto* constant = std::get_if<Constant>(&instruction.op)) {
      llvm::Type* type = type_of(instruction.type);
      if (instruction.type == Type::Real) return llvm::ConstantFP::get(type, constant->real);
      return llvm::ConstantInt::get(type, constant->integer, constant->integer < 0);
    }
    if (instruction.is<Argument>()) {
      return kernel_->getArg(program_.buffer_count + instruction.as<Argument>().index);
    }
    if (instruction.is<TaskIndex>()) {
      return ir_.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {});
    }
    if (instruction.is<ThreadIndex>()) {
      return ir_.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_tid_x, {});
    }
    return nullptr;
  }

  llvm::Value* apply(const Apply& apply, const std::vector<llvm::Value*>& operands) {
    llvm::Value* result = emit_primitive(ir_, apply.primitive, operands);
    // Knowing that offsets do not wrap lets their constant parts become immediates.
    if (!apply.wraps && llvm::isa<llvm::OverflowingBinaryOperator>(result)) {
      if (auto* made = llvm::dyn_cast<llvm::Instruction>(result)) made->setHasNoSignedWrap();
    }
    return result;
  }

  llvm::Value* shuffle(llvm::Value* x, llvm::Value* mask) {
    llvm::Type* type = x->getType();
    if (type->isFloatTy()) {
      return ir_.CreateBitCast(shuffle(ir_.CreateBitCast(x, ir_.getInt32Ty()), mask), type);
    }
    if (type->isIntegerTy(64)) {
      const auto half = [&](llvm::Value* bits) {
        return ir_.CreateZExt(shuffle(ir_.CreateTrunc(bits, ir_.getInt32Ty()), mask), type);
      };
      llvm::Value* low = half(x);
      return ir_.CreateOr(ir_.CreateShl(half(ir_.CreateLShr(x, 32)), 32), low);
    }
    llvm::Value* all_lanes = ir_.getInt32(UINT32_MAX);
    return ir_.CreateIntrinsic(Intrinsic::nvvm_shfl_sync_bfly_i32,
                               {all_lanes, x, mask, ir_.getInt32(kWarpSize - 1)});
  }

  llvm::Value* address(ArrayId array, llvm::Value* offset) {
    const Array& memory = program_.arrays[array];
    return ir_.CreateInBoundsGEP(memory.has_blocks() ? ir_.getInt8Ty() : stored_type(memory),
                                 arrays_[array], offset);
  }

  llvm::Value* load(ArrayId array, llvm::Value* place, llvm::Type* type) {
    llvm::LoadInst* load = ir_.CreateLoad(type, place);
    if (program_.arrays[array].is_constant) {
      // This becomes ld.global.nc.
      load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(module_.getContext(), {}));
    }
    return load;
  }

  llvm::Value* widen(llvm::Value* stored) {
    if (stored->getType()->isHalfTy()) return ir_.CreateFPExt(stored, ir_.getFloatTy());
    if (!stored->getType()->isIntegerTy(16)) return stored;
    return ir_.CreateBitCast(ir_.CreateShl(ir_.CreateZExt(stored, ir_.getInt32Ty()), 16),
                             ir_.getFloatTy());
  }

  llvm::Value* narrow(llvm::Value* x, const Array& array) {
    if (array.has_blocks() && x->getType()->isIntegerTy())
      return ir_.CreateTrunc(x, ir_.getInt8Ty());
    if (array.has_blocks() || array.dtype == DType::F16)
      return ir_.CreateFPTrunc(x, ir_.getHalfTy());
    if (array.dtype != DType::BF16) return x;
    llvm::Value* bits = ir_.CreateBitCast(x, ir_.getInt32Ty());
    llvm::Value* is_odd = ir_.CreateAnd(ir_.CreateLShr(bits, 16), 1);
    llvm::Value* raised = ir_.CreateAdd(ir_.CreateAdd(bits, ir_.getInt32(0x7FFF)), is_odd);
    return ir_.CreateSelect(ir_.CreateFCmpUNO(x, x), ir_.getInt16(0x7FC0),
                            ir_.CreateTrunc(ir_.CreateLShr(raised, 16), ir_.getInt16Ty()));
  }

  llvm::Value* convert(llvm::Value* x, llvm::Type* type) {
    if (!x->getType()->isFloatTy()) return ir_.CreateSExtOrTrunc(x, type);
    return ir_.CreateFPToSI(ir_.CreateUnaryIntrinsic(Intrinsic::rint, x), type);
  }

  llvm::Value* bit_field(const BitField& field, llvm::Value* word, llvm::Value* first_bit) {
    llvm::Value* bits = ir_.CreateTrunc(ir_.CreateLShr(word, first_bit), ir_.getIntNTy(field.bits));
    return ir_.CreateIntCast(bits, word->getType(), field.is_signed);
  }

  llvm::Value* from_bits(DType dtype, llvm::Value* bits) {
    if (dtype == DType::F32) return ir_.CreateBitCast(bits, ir_.getFloatTy());
    return widen(ir_.CreateBitCast(ir_.CreateTrunc(bits, ir_.getInt16Ty()), ir_.getHalfTy()));
  }

  /// Calls `access` with the place and the elements of each vector that a run is made of.
  template <class Access>
  void for_vectors(ArrayId array, ArrayId run, llvm::Value* offset, const Access& access) {
    const Array& memory = program_.arrays[array];
    const int64_t elements = program_.arrays[run].size;
    const int64_t length = std::min(elements, kVectorBytes / memory.element_bytes());
    for (int64_t first = 0; first < elements; first += length) {
      access(ir_.CreateConstInBoundsGEP1_64(stored_type(memory), address(array, offset), first),
             first, length);
    }
  }

  void read_run(const ReadRun& read, llvm::Value* offset) {
    const Array& memory = program_.arrays[read.array];
    const int64_t per_word = 4 / memory.element_bytes();
    for_vectors(
        read.array, read.run, offset, [&](llvm::Value* place, int64_t first, int64_t length) {
          llvm::Type* word_type = per_word == 1 ? stored_type(memory) : ir_.getInt32Ty();
          llvm::Value* words =
              load(read.array, place, llvm::FixedVectorType::get(word_type, length / per_word));
          for (int64_t next = 0; next < length; ++next) {
            llvm::Value* element = ir_.CreateExtractElement(words, next / per_word);
            if (per_word == 2) {
              element = ir_.CreateTrunc(ir_.CreateLShr(element, next % 2 * 16), ir_.getInt16Ty());
              element = widen(ir_.CreateBitCast(element, stored_type(memory)));
            }
            ir_.CreateStore(element, address(read.run, ir_.getInt64(first + next)));
          }
        });
  }

  void write_run(const WriteRun& write, llvm::Value* offset) {
    const Array& memory = program_.arrays[write.array];
    for_vectors(
        write.array, write.run, offset, [&](llvm::Value* place, int64_t first, int64_t length) {
          llvm::Value* vector =
              llvm::PoisonValue::get(llvm::FixedVectorType::get(stored_type(memory), length));
          for (int64_t next = 0; next < length; ++next) {
            llvm::Value* slot = address(write.run, ir_.getInt64(first + next));
            llvm::Value* element = narrow(ir_.CreateLoad(ir_.getFloatTy(), slot), memory);
            vector = ir_.CreateInsertElement(vector, element, next);
          }
          ir_.CreateStore(vector, place);
        });
  }

  void emit_loop(const For& loop, llvm::Value* begin, llvm::Value* end) {
    llvm::Type* type = begin->getType();
    if (loop.unrolled) {
      const int64_t passes = llvm::cast<llvm::ConstantInt>(end)->getSExtValue();
      for (int64_t pass = 0; pass < passes; ++pass) {
        values_[loop.counter] = llvm::ConstantInt::get(type, pass);
        emit(loop.body);
      }
      return;
    }
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    llvm::BasicBlock* body = new_block("loop");
    llvm::BasicBlock* after = new_block("after_loop");
    ir_.CreateCondBr(ir_.CreateICmpSLT(begin, end), body, after);

    ir_.SetInsertPoint(body);
    llvm::PHINode* counter = ir_.CreatePHI(type, 2);
    values_[loop.counter] = counter;
    emit(loop.body);
    llvm::Value* next = ir_.CreateNSWAdd(counter, llvm::ConstantInt::get(type, loop.step));
    counter->addIncoming(begin, before);
    counter->addIncoming(next, ir_.GetInsertBlock());
    keep_rolled(*ir_.CreateCondBr(ir_.CreateICmpSLT(next, end), body, after));
    ir_.SetInsertPoint(after);
  }

  /// The lanes program has already unrolled as far as the registers allow; ptxas would go on.
  void keep_rolled(llvm::BranchInst& back_edge) {
    llvm::LLVMContext& context = module_.getContext();
    llvm::Metadata* hint =
        llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
    llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, hint});
    loop->replaceOperandWith(0, loop);
    back_edge.setMetadata(llvm::LLVMContext::MD_loop, loop);
  }

  void emit_branch(const If& branch, llvm::Value* condition) {
    llvm::BasicBlock* body = new_block("then");
    llvm::BasicBlock* after = new_block("after_if");
    ir_.CreateCondBr(condition, body, after);
    ir_.SetInsertPoint(body);
    emit(branch.body);
    ir_.CreateBr(after);
    ir_.SetInsertPoint(after);
  }

  void emit(const Block& block) {
    for (const Value value : block) {
      const Instruction& instruction = program_[value];
      std::vector<llvm::Value*> operands;
      operands.reserve(instruction.operands.size());
      for (const Value operand : instruction.operands) operands.push_back(values_[operand]);
      llvm::Value*& result = values_[value];
      std::visit(
          Overloaded{
              [&](const Apply& op) { result = apply(op, operands); },
              [&](const Convert&) { result = convert(operands[0], type_of(instruction.type)); },
              [&](const BitField& op) { result = bit_field(op, operands[0], operands[1]); },
              [&](const FromBits& op) { result = from_bits(op.dtype, operands[0]); },
              [&](const MultiplyAdd&) {
                result = ir_.CreateFMA(operands[0], operands[1], operands[2]);
              },
              [&](const Shuffle&) { result = shuffle(operands[0], operands[1]); },
              [&](const Read& op) {
                llvm::Type* type = stored_type(program_.arrays[op.array]);
                result = widen(load(op.array, address(op.array, operands[0]), type));
              },
              [&](const Write& op) {
                ir_.CreateStore(narrow(operands[1], program_.arrays[op.array]),
                                address(op.array, operands[0]));
              },
              [&](const ReadRun& op) { read_run(op, operands[0]); },
              [&](const WriteRun& op) { write_run(op, operands[0]); },
              [&](const Barrier&) {
                ir_.CreateIntrinsic(Intrinsic::nvvm_barrier_cta_sync_aligned_all,
                                    {ir_.getInt32(0)});
              },
              [&](const For& op) { emit_loop(op, operands[0], operands[1]); },
              [&](const If& op) { emit_branch(op, operands[0]); },
              [&](const Section& op) { emit(op.body); },
              [](const auto&) {},
          },
          instruction.op);
    }
  }

  const Program& program_;
  llvm::Module& module_;
  llvm::IRBuilder<> ir_;
  llvm::Function* kernel_ = nullptr;
  std::vector<llvm::Value*> values_;
  std::vector<llvm::Value*> arrays_;
};

}  // namespace

void emit_kernel(const Program& program, const IrModule& module) {
  KernelEmitter(program, *llvm::unwrap(module.get())).emit();
}

}  // namespace logos::ptx
