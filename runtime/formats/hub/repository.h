// One revision of a repository in the cache that Hugging Face's libraries share, and the `hf`
// command that fills it.
//
// `hf download` may succeed without reaching the hub, so its status proves nothing. What counts is
// what the cache then holds: a file, a mark that the hub has no such file, or a list of all the
// revision's files, which recent versions keep.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/diagnostic.h"
#include "runtime/formats/hub/hub_name.h"

namespace logos {

using FileNames = std::set<std::string>;

/// A leading `~` becomes the home folder.
std::filesystem::path with_home(const std::string& path);

class Repository {
 public:
  enum class State : uint8_t {
    Cached,
    Absent,   ///< The hub has no such file.
    Missing,  ///< The hub has it, but the cache does not.
    Unknown,
  };

  explicit Repository(HubName name);

  /// Empty until the cache has something of the revision.
  const std::filesystem::path& snapshot() const { return snapshot_; }

  State state(const std::string& file) const;

  /// All the revision's files if the cache lists them, and otherwise those that it holds.
  FileNames known_files() const;
  bool is_listed() const { return listing_.has_value(); }

  /// Whether a download was interrupted, or is still running.
  bool has_partial_file() const;

  /// Downloads those of `files` that may be missing, at the revision's commit in the cache.
  void complete(const FileNames& files);

  /// Asks for one small file, quietly. False if its state is still not known.
  bool seek(const std::string& file);

  /// These ask the hub which commit the revision now means.
  void fetch_latest(const FileNames& files);
  void fetch_latest_matching(const std::string& pattern, const std::string& excluded);

  /// Says that `file` is not in the cache, and why it was not downloaded.
  Error incomplete(const std::string& file) const;

  /// Whether `hf` has been missing, forbidden or unsuccessful. It is then not run again.
  bool is_unreachable() const { return !obstacle_.empty(); }

 private:
  void read_cache();
  void fetch(const std::string& revision, const FileNames& files);

  void download(const std::string& revision, const std::vector<std::string>& options,
                const FileNames& files, bool is_quiet);

  HubName name_;
  std::filesystem::path folder_;
  std::string commit_;
  std::filesystem::path snapshot_;
  std::optional<FileNames> listing_;
  std::string obstacle_;
};

}  // namespace logos
