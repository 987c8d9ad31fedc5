// Whole files in and out. Every failure is an Error that names the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/diagnostic.h"

namespace logos {

/// An Error that reads "PATH: FAULT".
Error file_error(const std::filesystem::path& path, std::string_view fault);

/// Throws an Error as soon as the file, which may be a pipe, has more than `most_bytes`.
std::string read_file(const std::filesystem::path& path, size_t most_bytes = SIZE_MAX);

/// Writes the pieces one after another, whole or not at all: a failure leaves any old file as it
/// was. Links and permissions stay. A device, a pipe or /dev/stdout is simply written to.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);

using WriteBytes = std::function<void(std::string_view)>;

/// Like `write_file`, for contents that are too large to hold in memory: `produce` passes each
/// piece to its argument. If it throws, any old file stays as it was.
void stream_file(const std::filesystem::path& path,
                 const std::function<void(const WriteBytes&)>& produce);

struct MappedFile {
  std::shared_ptr<std::byte> data;  ///< Read-only. Null for an empty file.
  int64_t size = 0;

  std::string_view view() const {
    return {reinterpret_cast<const char*>(data.get()), static_cast<size_t>(size)};
  }
};

MappedFile map_file(const std::filesystem::path& path);

/// Throws if `contents` is what a failed download leaves: nothing, a web page or a Git LFS pointer.
void refuse_placeholder(const std::filesystem::path& path, std::string_view contents);

/// An exclusive lock on a folder, or on a file that is created if necessary. The system releases it
/// if the process dies. On a file system that has no locks, it does nothing.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_;
};

/// A new folder for the files that another program needs, removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace logos
