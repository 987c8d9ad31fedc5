#include "codegen/cpu/native.h"

#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>

#include <stdexcept>

#include "codegen/cpu/emit.h"

namespace logos::cpu {
namespace {

void check(llvm::Error error) {
  if (error) throw std::logic_error("LLVM: " + llvm::toString(std::move(error)));
}

template <class T>
T unwrap(llvm::Expected<T> expected) {
  check(expected.takeError());
  return std::move(*expected);
}

llvm::orc::JITTargetMachineBuilder describe_machine(const Processor& processor) {
  [[maybe_unused]] static const bool initialized =
      llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter();
  llvm::orc::JITTargetMachineBuilder machine{llvm::Triple(llvm::sys::getProcessTriple())};
  machine.setCPU(processor.name)
      .setFeatures(processor.features)
      .setRelocationModel(llvm::Reloc::PIC_);
  machine.setCodeModel(llvm::CodeModel::Small).setCodeGenOptLevel(llvm::CodeGenOptLevel::Default);
  // Only what the emitter wrote as a multiply-add may become one.
  machine.getOptions().AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return machine;
}

/// No IR passes are run: they add nothing to explicit vector code but time.
ObjectCode compile(std::span<const tile::Kernel> kernels, const std::string& prefix,
                   const Processor& processor, bool with_listings) {
  const std::unique_ptr<llvm::TargetMachine> machine =
      unwrap(describe_machine(processor).createTargetMachine());
  llvm::LLVMContext context;
  context.setDiscardValueNames(!with_listings);
  llvm::Module module("kernels", context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());

  ObjectCode code;
  for (const tile::Kernel& kernel : kernels) {
    code.scratch_bytes.push_back(emit_kernel(module, kernel, prefix + kernel.name, processor));
    if (!with_listings) continue;
    llvm::raw_string_ostream listing(code.listings.emplace_back());
    module.getFunction(prefix + kernel.name)->print(listing);
  }
  std::string faults;
  llvm::raw_string_ostream report(faults);
  if (llvm::verifyModule(module, &report))
    throw std::logic_error("the emitted IR is invalid: " + faults);
  code.object = unwrap(llvm::orc::SimpleCompiler(*machine)(module))->getBuffer();
  return code;
}

}  // namespace

Jit make_jit(const Processor& processor) {
  const std::shared_ptr<llvm::orc::LLJIT> jit = unwrap(
      llvm::orc::LLJITBuilder().setJITTargetMachineBuilder(describe_machine(processor)).create());
  return [jit, processor, batch = 0](std::span<const tile::Kernel> kernels) mutable {
    const std::string prefix = "logos" + std::to_string(batch++) + "_";
    const ObjectCode code = compile(kernels, prefix, processor, false);
    check(jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(code.object)));
    std::vector<NativeKernel> loaded;
    for (size_t index = 0; index < kernels.size(); ++index) {
      const llvm::orc::ExecutorAddr address = unwrap(jit->lookup(prefix + kernels[index].name));
      loaded.push_back(
          {address.toPtr<decltype(NativeKernel::function)>(), code.scratch_bytes[index]});
    }
    return loaded;
  };
}

ObjectCode compile_object(std::span<const tile::Kernel> kernels, const Processor& processor) {
  return compile(kernels, "logos_", processor, true);
}

}  // namespace logos::cpu
