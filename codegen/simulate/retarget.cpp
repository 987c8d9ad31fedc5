#include "codegen/simulate/retarget.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include <bit>
#include <cstddef>

namespace logos::simulate {
namespace {

/// NVPTX and SPIR number their address spaces alike.
constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

class Retargeter {
 public:
  Retargeter(llvm::Module& module, const Hooks& hooks)
      : module_(module), hooks_(hooks), ir_(module.getContext()) {}

  void bind_shared_memory() {
    for (llvm::GlobalVariable& variable : llvm::make_early_inc_range(module_.globals())) {
      if (variable.getAddressSpace() != kSharedSpace) continue;
      variable.replaceAllUsesWith(pointer_to(hooks_.shared_memory, kSharedSpace));
      variable.eraseFromParent();
    }
  }

  void retarget(llvm::Function& function) {
    function.setCallingConv(llvm::CallingConv::C);
    function.setAttributes({});
    sites_ = 0;
    record_ = nullptr;
    for (llvm::Instruction& instruction :
         llvm::make_early_inc_range(llvm::instructions(function))) {
      ir_.SetInsertPoint(&instruction);
      if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction)) {
        replace_call(*call);
      } else if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(instruction)) {
        check_access(instruction);
      }
    }
  }

  /// After its buffers, a kernel takes each argument or a pointer to them all. A Metal kernel
  /// then takes its task and its thread.
  void add_entry(const lanes::Program& program) {
    llvm::Function& kernel = *module_.getFunction(program.name);
    auto* type = llvm::FunctionType::get(ir_.getVoidTy(), {ir_.getPtrTy(), ir_.getPtrTy()}, false);
    llvm::Function* entry =
        llvm::Function::Create(type, llvm::Function::ExternalLinkage, entry_name(program), module_);
    ir_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", entry));

    std::vector<llvm::Value*> passed;
    const auto load_next = [&](llvm::Value* list, size_t index) {
      llvm::Type* wanted = kernel.getArg(passed.size())->getType();
      passed.push_back(ir_.CreateLoad(wanted, ir_.CreateConstGEP1_64(wanted, list, index)));
    };
    for (int buffer = 0; buffer < program.buffer_count; ++buffer)
      load_next(entry->getArg(0), buffer);
    if (llvm::Type* next = kernel.getArg(passed.size())->getType(); next->isPointerTy()) {
      passed.push_back(ir_.CreateAddrSpaceCast(entry->getArg(1), next));
      if (passed.size() < kernel.arg_size()) {
        passed.push_back(call(hooks_.task));
        passed.push_back(call(hooks_.thread));
      }
    } else {
      for (size_t index = 0; index < program.arguments.size(); ++index) {
        load_next(entry->getArg(1), index);
      }
    }
    ir_.CreateCall(&kernel, passed);
    ir_.CreateRetVoid();
  }

 private:
  template <class Pointer>
  llvm::Constant* pointer_to(Pointer host, unsigned space = 0) {
    return llvm::ConstantExpr::getIntToPtr(ir_.getInt64(std::bit_cast<uintptr_t>(host)),
                                           ir_.getPtrTy(space));
  }

  template <class Result, class... Parameters>
  llvm::Value* call(Result (*hook)(Parameters...), std::vector<llvm::Value*> arguments = {}) {
    arguments.insert(arguments.begin(), pointer_to(hooks_.state));
    std::vector<llvm::Type*> types;
    types.reserve(arguments.size());
    for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
    llvm::Type* result = std::is_void_v<Result> ? ir_.getVoidTy() : ir_.getInt32Ty();
    return ir_.CreateCall(llvm::FunctionType::get(result, types, false), pointer_to(hook),
                          arguments);
  }

  /// Room on the thread's stack for one warp op at a time.
  llvm::Value* record() {
    if (record_ != nullptr) return record_;
    llvm::BasicBlock& entry = ir_.GetInsertBlock()->getParent()->getEntryBlock();
    return record_ = llvm::IRBuilder<>(&entry, entry.begin())
                         .CreateAlloca(ir_.getInt32Ty(), ir_.getInt32(sizeof(ProductRecord) / 4));
  }

  llvm::Value* word_of_record(unsigned word) {
    return ir_.CreateConstGEP1_32(ir_.getInt32Ty(), record(), word);
  }

  llvm::Value* read_fragments(const llvm::CallInst& original, WarpOp op) {
    call(hooks_.read_fragments,
         {ir_.getInt32(++sites_), pointer_to(op), original.getArgOperand(0), record()});
    return ir_.CreateLoad(original.getType(), record());
  }

  llvm::Value* multiply_fragments(const llvm::CallInst& original, WarpOp op) {
    for (unsigned word = 0; word < original.arg_size(); ++word) {
      ir_.CreateStore(original.getArgOperand(word), word_of_record(word));
    }
    call(hooks_.join_warp, {ir_.getInt32(++sites_), pointer_to(op), record()});
    return ir_.CreateLoad(original.getType(), word_of_record(offsetof(ProductRecord, sums) / 4));
  }

  llvm::Value* byte_dot(const llvm::CallInst& original) {
    llvm::Value* sum = original.getArgOperand(2);
    for (int shift = 0; shift < 32; shift += 8) {
      const auto byte = [&](unsigned operand) {
        return ir_.CreateAShr(ir_.CreateShl(original.getArgOperand(operand), shift), 24);
      };
      llvm::Value* first = byte(0);
      sum = ir_.CreateAdd(sum, ir_.CreateMul(first, byte(1)));
    }
    return sum;
  }

  llvm::Value* simulated_ptx(const llvm::CallInst& original, llvm::StringRef name) {
    const std::vector<llvm::Value*> given(original.arg_begin(), original.arg_end());
    if (name == "read.ptx.sreg.ctaid.x") return call(hooks_.task);
    if (name == "read.ptx.sreg.tid.x") return call(hooks_.thread);
    if (name == "barrier.cta.sync.aligned.all")
      return call(hooks_.barrier, {ir_.getInt32(++sites_)});
    if (name == "shfl.sync.bfly.i32") {
      return call(hooks_.shuffle_xor, {ir_.getInt32(++sites_), given[1], given[2]});
    }
    if (name == "idp4a.s.s") return byte_dot(original);
    if (name.consume_front("ldmatrix.sync.aligned.m8n8.x4.")) {
      return read_fragments(original, name.starts_with("trans") ? read_fragments_transposed
                                                                : simulate::read_fragments);
    }
    if (name.consume_front("mma.m16n8k16.row.col.")) {
      return multiply_fragments(original,
                                name == "bf16" ? multiply_bf16_fragments : multiply_f16_fragments);
    }
    if (name == "cp.async.cg.shared.global.16.s") return call(hooks_.start_copy, given);
    if (name == "cp.async.commit.group") return call(hooks_.commit_copies);
    if (name == "cp.async.wait.group") return call(hooks_.await_copies, given);
    if (name == "cp.async.bulk.prefetch.L2") return call(hooks_.prefetch, {given[0], given[1]});
    if (name == "griddepcontrol.launch.dependents") return call(hooks_.may_start_next);
    throw std::logic_error("the simulator does not know llvm.nvvm." + name.str());
  }

  /// Null for a call that means the same on the host.
  llvm::Value* simulated(const llvm::CallInst& original) {
    if (original.isInlineAsm()) return call(hooks_.await_launches);  // There is no other.
    llvm::StringRef name = original.getCalledFunction()->getName();
    if (name.consume_front("llvm.nvvm.")) return simulated_ptx(original, name);
    if (name == "simulated_thread") return call(hooks_.thread);
    if (name == "simulated_barrier") return call(hooks_.barrier, {ir_.getInt32(++sites_)});
    if (name == "simulated_shuffle_xor") {
      return call(hooks_.shuffle_xor,
                  {ir_.getInt32(++sites_), original.getArgOperand(0), original.getArgOperand(1)});
    }
    if (name == "simulated_matrix_product") {
      return call(hooks_.join_warp, {ir_.getInt32(++sites_), pointer_to(&multiply_matrices),
                                     original.getArgOperand(0)});
    }
    return nullptr;
  }

  void replace_call(llvm::CallInst& original) {
    if (llvm::Value* replacement = simulated(original)) {
      original.replaceAllUsesWith(replacement);
      original.eraseFromParent();
    } else {
      original.setCallingConv(llvm::CallingConv::C);
    }
  }

  void check_access(llvm::Instruction& access) {
    const unsigned space = llvm::getLoadStoreAddressSpace(&access);
    if (space != kGlobalSpace && space != kSharedSpace) return;
    const Hooks::Check in_buffer =
        llvm::isa<llvm::StoreInst>(access) ? hooks_.check_write : hooks_.check_read;
    const uint64_t bytes =
        module_.getDataLayout().getTypeStoreSize(llvm::getLoadStoreType(&access));
    call(space == kSharedSpace ? hooks_.check_shared : in_buffer,
         {llvm::getLoadStorePointerOperand(&access), ir_.getInt32(bytes),
          ir_.getInt32(llvm::getLoadStoreAlignment(&access).value())});
  }

  llvm::Module& module_;
  const Hooks& hooks_;
  llvm::IRBuilder<> ir_;
  uint32_t sites_ = 0;
  llvm::Value* record_ = nullptr;
};

}  // namespace

std::string entry_name(const lanes::Program& program) { return "simulate_" + program.name; }

void retarget(const IrModule& module, std::span<const lanes::Program> programs,
              const Hooks& hooks) {
  llvm::Module& code = *llvm::unwrap(module.get());
  Retargeter retargeter(code, hooks);
  retargeter.bind_shared_memory();
  for (llvm::Function& function : code) {
    if (!function.isDeclaration()) retargeter.retarget(function);
  }
  for (const lanes::Program& program : programs) retargeter.add_entry(program);
}

}  // namespace logos::simulate
