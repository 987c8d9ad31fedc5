#include "runtime/system/shared_library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <utility>

#include "ir/diagnostic.h"

namespace logos {

SharedLibrary::SharedLibrary(std::string path, std::string_view when_missing)
    : path_(std::move(path)), handle_(dlopen(path_.c_str(), RTLD_NOW)) {
  if (handle_ == nullptr) throw Error(fmt::format("{} ({})", when_missing, dlerror()));
}

void* SharedLibrary::find(const char* name) const noexcept { return dlsym(handle_, name); }

void* SharedLibrary::require(const char* name) const {
  void*& address = symbols_[name];
  if (address == nullptr) address = find(name);
  if (address == nullptr) throw Error(fmt::format("{} lacks {}", path_, name));
  return address;
}

}  // namespace logos
