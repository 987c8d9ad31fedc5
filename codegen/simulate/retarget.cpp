#include "codegen/simulate/retarget.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include <bit>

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

  /// After its buffers, a PTX kernel takes each argument. A Metal kernel takes a pointer to them
  /// all, its task and its thread.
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
      passed.push_back(call(hooks_.task));
      passed.push_back(call(hooks_.thread));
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

  /// Null for a call that means the same on the host.
  llvm::Value* simulated(const llvm::CallInst& original) {
    const llvm::StringRef name = original.getCalledFunction()->getName();
    const auto shuffle = [&](unsigned bits) {
      return call(hooks_.shuffle_xor, {ir_.getInt32(++sites_), original.getArgOperand(bits),
                                       original.getArgOperand(bits + 1)});
    };
    if (name == "llvm.nvvm.read.ptx.sreg.ctaid.x") return call(hooks_.task);
    if (name == "llvm.nvvm.read.ptx.sreg.tid.x") return call(hooks_.thread);
    if (name == "llvm.nvvm.shfl.sync.bfly.i32") return shuffle(1);
    if (name == "simulated_shuffle_xor") return shuffle(0);
    if (name == "llvm.nvvm.barrier.cta.sync.aligned.all" || name == "simulated_barrier") {
      return call(hooks_.barrier, {ir_.getInt32(++sites_)});
    }
    if (name.starts_with("llvm.nvvm.")) {
      throw std::logic_error("the simulator does not know " + name.str());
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
