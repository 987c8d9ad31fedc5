// Puts a bundle's files into a folder that may hold others, all of them or none.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace logos {

/// By path within the folder: the pieces of each file.
using BundleFiles = std::map<std::string, std::vector<std::string_view>>;

/// While it lives, other builds into the folder wait.
class BundleFolder {
 public:
  /// Creates the folder, and finishes or discards what a build that was killed left there.
  explicit BundleFolder(std::filesystem::path path);
  ~BundleFolder();
  BundleFolder(const BundleFolder&) = delete;
  BundleFolder& operator=(const BundleFolder&) = delete;

  /// The files that earlier builds wrote, and that are still there.
  const std::set<std::string>& built_files() const { return built_; }

  /// Throws an Error, and changes nothing, if a file of one of these names is someone else's.
  void replace(const BundleFiles& files) const;

 private:
  void read_earlier_plan();
  void move_ready_files() const;

  std::filesystem::path path_;
  bool is_new_;
  int lock_;
  std::set<std::string> built_;
  bool may_hold_more_ = false;  ///< Its plan is a bundle's, but does not list all that was built.
};

}  // namespace logos
