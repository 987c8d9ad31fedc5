// Whole files in and out. Every failure is an Error that names the file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/diagnostic.h"

namespace logos {

/// An Error that reads "PATH: FAULT".
Error file_error(const std::filesystem::path& path, std::string_view fault);

std::string read_file(const std::filesystem::path& path);

/// Writes the pieces one after another, whole or not at all: a failure leaves any old file as it
/// was. Links and permissions stay. A device, a pipe or /dev/stdout is simply written to.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);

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
