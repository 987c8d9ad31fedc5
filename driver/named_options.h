// The options as a user spells them, on the command line or as Python's keywords.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "driver/compiler.h"
#include "driver/transforms/numerics.h"

namespace logos {

/// An empty name asks for the default.
struct NamedOptions {
  std::string target;
  std::string arch;
  std::string launch;
  std::string cache_in;
  int threads;
  bool simulate;
  bool reverse_threads;
  bool kernel_cache;

  bool fuse;
  std::vector<std::string> disabled;
  std::vector<std::filesystem::path> class_folders;  ///< Beside the shipped one.

  std::string weights;
  std::string activations;
  std::string cache;
  bool fast;

  bool tuning = true;                    ///< Whether to use what `logosc tune` has kept.
  std::vector<std::string> schedules{};  ///< Each is KERNEL=SIZES.
  std::function<void(const std::string&)> on_note{};  ///< Told of kept schedules that are ignored.
};

CompilerOptions compiler_options(const NamedOptions& named);
Numerics numerics_of(const NamedOptions& named);

}  // namespace logos
