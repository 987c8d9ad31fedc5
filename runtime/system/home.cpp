#include "runtime/system/home.h"

#include <dlfcn.h>
#ifdef __GLIBC__
#include <link.h>
#endif

#include "runtime/system/files.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

/// The checkout that built this code or, for an installation, the way from its libraries.
constexpr char kHome[] = LOGOS_HOME;

bool holds_library(const fs::path& folder) {
  std::error_code unreachable;
  return is_directory(folder / "stdlib", unreachable) &&
         is_directory(folder / "fusion" / "classes", unreachable);
}

fs::path find_home() {
  fs::path folder = file_holding(kHome).parent_path();
  if (is_installed()) {
    folder = (folder / kHome).lexically_normal();
    if (holds_library(folder)) return folder;
    throw file_error(folder,
                     "does not hold logosc's standard library and classes; keep the installation's "
                     "folders together, or install it again");
  }
  // A checkout may have been moved or copied with its build.
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (holds_library(folder)) return folder;
  }
  return kHome;
}

}  // namespace

fs::path file_holding(const void* address) {
  Dl_info found{};
#ifdef __GLIBC__
  // For the program itself, `found` has only the name that it was called by.
  link_map* object = nullptr;
  if (dladdr1(address, &found, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return {};
  if (*object->l_name == '\0') found.dli_fname = "/proc/self/exe";
#else
  if (dladdr(address, &found) == 0) return {};
#endif
  std::error_code unreachable;
  return fs::canonical(found.dli_fname, unreachable);
}

bool is_installed() { return fs::path(kHome).is_relative(); }

fs::path home_folder() {
  static const fs::path home = find_home();
  return home;
}

fs::path build_tools_folder() { return LOGOS_TOOLS_DIR; }

}  // namespace logos
