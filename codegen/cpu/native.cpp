#include "codegen/cpu/native.h"

#include <llvm/IR/Module.h>
#include <llvm/Support/raw_ostream.h>

#include "codegen/cpu/emit.h"
#include "codegen/llvm/toolchain.h"

namespace logos::cpu {

ObjectCode compile_object(std::span<const tile::Kernel> kernels, const Processor& processor,
                          bool with_listings) {
  const Machine machine(processor.triple, processor.name, processor.features, Effort::RunQuickly);
  const IrModule owner;
  machine.adopt(owner);
  llvm::Module& module = *llvm::unwrap(owner.get());

  ObjectCode code;
  for (const tile::Kernel& kernel : kernels) {
    code.scratch_bytes.push_back(emit_kernel(module, kernel, symbol_of(kernel), processor));
    if (!with_listings) continue;
    llvm::raw_string_ostream listing(code.listings.emplace_back());
    module.getFunction(symbol_of(kernel))->print(listing);
  }
  // Optimising the IR would add nothing to explicit vector code but time.
  machine.run_passes(owner, "no-op-module");
  code.object = machine.object(owner);
  return code;
}

}  // namespace logos::cpu
