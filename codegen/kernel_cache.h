// Compiled kernels on disk, shared by all runs of one build of the compiler.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace logos {

/// "$XDG_CACHE_HOME/logosc", or else "$HOME/.cache/logosc". Empty if neither variable is set.
std::filesystem::path user_cache_folder();

/// One file of a cache. Whatever goes wrong with it costs only the time to compile again.
class CacheEntry {
 public:
  /// `key` must contain everything that affects the code, except the build of the compiler.
  CacheEntry(const std::filesystem::path& folder, std::string_view key);

  /// Nothing if the file is missing or is not exactly as it was written.
  std::optional<std::string> read() const;

  /// Writes the entry atomically, and prunes entries that have not been used for a long time.
  void write(std::string_view contents) const;

 private:
  std::string seal(std::string_view contents) const;

  std::filesystem::path file_;  ///< Empty if this build cannot be told from another.
};

}  // namespace logos
