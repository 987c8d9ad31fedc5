#include "ir/files_read.h"

#include <algorithm>
#include <mutex>
#include <set>

namespace logos {
namespace {

namespace fs = std::filesystem;

bool is_recording = false;
std::mutex mutex;
std::set<fs::path> paths;

}  // namespace

void record_files_read() { is_recording = true; }

void note_file_read(const fs::path& path) {
  if (!is_recording) return;
  const std::scoped_lock lock(mutex);
  paths.insert(path);
}

bool was_read(const fs::path& path) {
  const std::scoped_lock lock(mutex);
  return std::ranges::any_of(paths, [&](const fs::path& read) {
    std::error_code unreachable;
    return fs::equivalent(read, path, unreachable);
  });
}

}  // namespace logos
