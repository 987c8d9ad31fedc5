// Wraps LLVM's passes, back ends and JIT linker. It uses LLVM's C interface, whose headers are far
// quicker to compile.
#pragma once

#include <llvm-c/Types.h>

#include <memory>
#include <string>
#include <string_view>

struct LLVMOpaqueTargetMachine;
struct LLVMOrcOpaqueLLJIT;

namespace logos {

/// A module, with the context that owns it.
class IrModule {
 public:
  IrModule();
  static IrModule from_bitcode(std::string_view bitcode);

  IrModule clone() const;

  LLVMModuleRef get() const { return module_; }

 private:
  std::unique_ptr<LLVMOpaqueContext, void (*)(LLVMContextRef)> context_;
  LLVMModuleRef module_;
};

enum class Effort : uint8_t { CompileQuickly, RunQuickly };

class Machine {
 public:
  Machine(const std::string& triple, const std::string& processor, const std::string& features,
          Effort effort);
  static Machine host(Effort effort);

  /// Gives the module this machine's triple and data layout.
  void adopt(const IrModule& module) const;

  /// Verifies the module, and runs a pipeline written as for `opt -passes`.
  void run_passes(const IrModule& module, const std::string& pipeline) const;

  std::string assembly(const IrModule& module) const;
  std::string object(const IrModule& module) const;

 private:
  std::shared_ptr<LLVMOpaqueTargetMachine> machine_;
};

/// An object file for the host, linked into this process for as long as a copy lives.
class LinkedObject {
 public:
  explicit LinkedObject(std::string_view object);

  /// Links another object into the same JIT.
  void add(std::string_view object);

  template <class Function>
  Function* function(const std::string& name) const {
    return reinterpret_cast<Function*>(address_of(name));  // NOLINT(performance-no-int-to-ptr)
  }

 private:
  uint64_t address_of(const std::string& name) const;

  std::shared_ptr<LLVMOrcOpaqueLLJIT> linker_;
};

}  // namespace logos
