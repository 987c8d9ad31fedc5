#include "codegen/cpu/native.h"

#include <fmt/format.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/raw_ostream.h>

#include <cstring>

#include "codegen/cpu/emit.h"
#include "codegen/kernel_cache.h"
#include "codegen/listing.h"
#include "codegen/llvm/toolchain.h"
#include "runtime/system/sharing.h"

namespace logos::cpu {

ObjectCode compile_object(std::span<const tile::Kernel> kernels, const Processor& processor,
                          bool with_listings) {
  const Machine machine(processor.triple, processor.name, processor.features, Effort::RunQuickly);
  const IrModule owner;
  machine.adopt(owner);
  llvm::Module& module = *llvm::unwrap(owner.get());

  ObjectCode code;
  for (const tile::Kernel& kernel : kernels) {
    code.scratch_bytes.push_back(emit_kernel(module, kernel, entry_of(kernel), processor));
    if (!with_listings) continue;
    llvm::raw_string_ostream listing(code.listings.emplace_back());
    module.getFunction(entry_of(kernel))->print(listing);
  }
  // Optimising the IR would add nothing to explicit vector code but time.
  machine.run_passes(owner, "no-op-module");
  code.object = machine.object(owner);
  return code;
}

namespace {

ObjectCode cached_object(const tile::Kernel& kernel, const Processor& processor,
                         const std::filesystem::path& folder) {
  if (folder.empty()) return compile_object({&kernel, 1}, processor, false);
  const std::string key =
      fmt::format("{} {} {} {} {}\n{}\n{}", processor.triple, processor.name, processor.features,
                  processor.has_bf16_dot, processor.first_level_cache, entry_of(kernel),
                  structural_key(kernel));

  // An entry holds the kernel's scratch bytes, and then the object.
  const CacheEntry entry(folder, key);
  const size_t prefix = sizeof(int64_t);
  if (const std::optional<std::string> contents = entry.read()) {
    ObjectCode code{contents->substr(prefix), {}, {0}};
    std::memcpy(code.scratch_bytes.data(), contents->data(), prefix);
    return code;
  }
  ObjectCode code = compile_object({&kernel, 1}, processor, false);
  entry.write(std::string(reinterpret_cast<const char*>(code.scratch_bytes.data()), prefix) +
              code.object);
  return code;
}

}  // namespace

std::vector<ObjectCode> cached_objects(std::span<const tile::Kernel> kernels,
                                       const Processor& processor,
                                       const std::filesystem::path& folder, int threads) {
  std::vector<ObjectCode> objects(kernels.size());
  share_out(std::ssize(kernels), threads, [&](int64_t index) {
    objects[index] = cached_object(kernels[index], processor, folder);
  });
  return objects;
}

}  // namespace logos::cpu
