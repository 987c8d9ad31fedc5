// A shared library of kernels, loaded from its bytes, and what this processor can run.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace logos {

/// For LLVM's name of a feature, or a level such as x86-64-v3. A feature that no kernel uses, such
/// as one for encryption, is never lacking.
bool processor_lacks(std::string_view feature);

/// Every failure is an Error that names `path`, where the bytes came from.
class NativeLibrary {
 public:
  NativeLibrary(std::string_view bytes, std::filesystem::path path);

  template <class Function>
  Function* function(const std::string& name) const {
    return reinterpret_cast<Function*>(find(name));
  }

 private:
  void* find(const std::string& name) const;

  std::filesystem::path path_;
  std::shared_ptr<void> handle_;
};

}  // namespace logos
