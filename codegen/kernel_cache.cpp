#include "codegen/kernel_cache.h"

#include <fmt/format.h>
#include <llvm-c/Core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/CachePruning.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>

#include <cstdlib>

#include "runtime/system/files.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr uint64_t kMostBytes = uint64_t{256} << 20U;
constexpr std::chrono::days kLongestUnused{30};

std::string digest(std::string_view bytes) {
  return llvm::toHex(llvm::BLAKE3::hash(llvm::arrayRefFromStringRef(bytes)), /*LowerCase=*/true);
}

/// The program's file, its size and its time, which any new build changes; and the LLVM that it has
/// loaded. Empty if the file has been replaced since the program started.
std::string identify_build() {
  static int within_program = 0;
  const fs::path program = llvm::sys::fs::getMainExecutable("", &within_program);
  std::error_code error;
  const auto size = fs::file_size(program, error);
  const auto time = fs::last_write_time(program, error);
  if (error) return "";
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  return fmt::format("{} {} {} LLVM {}.{}.{}", program.string(), size,
                     time.time_since_epoch().count(), major, minor, patch);
}

}  // namespace

fs::path user_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"XDG_CACHE_HOME", "logosc"}, {"HOME", ".cache/logosc"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return fs::path(folder) / below;
  }
  return {};
}

CacheEntry::CacheEntry(const fs::path& folder, std::string_view key) {
  static const std::string build = identify_build();
  if (build.empty()) return;
  // LLVM prunes only the files that have this prefix.
  file_ = folder / ("llvmcache-" + digest(fmt::format("{} {}\n{}", kVersion, build, key)));
}

/// An entry's first line. It also covers the file's name, so one entry cannot pass for another.
std::string CacheEntry::seal(std::string_view contents) const {
  return fmt::format("logosc kernels {} {}\n", kVersion,
                     digest(file_.filename().string().append(contents)));
}

std::optional<std::string> CacheEntry::read() const {
  try {
    const std::string whole = read_file(file_);
    std::string contents = whole.substr(whole.find('\n') + 1);
    if (whole.starts_with(seal(contents))) return contents;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CacheEntry::write(std::string_view contents) const {
  if (file_.empty()) return;
  try {
    fs::create_directories(file_.parent_path());
    write_file(file_, {seal(contents), contents});
  } catch (const std::runtime_error&) {
    return;
  }
  llvm::pruneCache(file_.parent_path().string(),
                   {.Expiration = kLongestUnused, .MaxSizeBytes = kMostBytes});
}

}  // namespace logos
