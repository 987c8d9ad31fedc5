// Writes a bundle's files, all or none, into a folder that may hold other files.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/system/files.h"

namespace logos {

/// By path within the folder: the pieces of each file.
using BundleFiles = std::map<std::string, std::vector<std::string_view>>;

/// Holds a lock on the folder, so that other builds into it wait.
class BundleFolder {
 public:
  /// Creates the folder, and finishes or discards what a build that was killed left there.
  explicit BundleFolder(std::filesystem::path path);
  ~BundleFolder();
  BundleFolder(const BundleFolder&) = delete;
  BundleFolder& operator=(const BundleFolder&) = delete;

  /// The files that earlier builds wrote and that are still there, with their checksums then.
  const std::map<std::string, std::string>& built_files() const { return built_; }

  /// Throws an Error, and changes nothing, if that would lose a file that no build wrote, or an
  /// edit to one that a build did.
  void replace(const BundleFiles& files) const;

 private:
  void read_earlier_plan(const std::filesystem::path& file);
  void finish_killed_build();
  void check_replaceable(const BundleFiles& files) const;
  std::string reason_to_spare(const std::string& name,
                              const std::vector<std::string_view>& pieces) const;
  void move_ready_files() const;

  std::filesystem::path path_;
  bool is_new_;
  FileLock lock_;
  std::map<std::string, std::string> built_;
  bool is_plan_damaged_ = false;
};

}  // namespace logos
