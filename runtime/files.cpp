#include "runtime/files.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "ir/mapping.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

Error system_error(const fs::path& path, std::string_view action) {
  const std::string reason = std::generic_category().message(errno);
  return file_error(path, fmt::format("cannot be {}: {}", action, reason));
}

File open_to_read(const fs::path& path) {
  File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw system_error(path, "read");
  return file;
}

bool write_pieces(std::FILE* file, const std::vector<std::string_view>& pieces) {
  for (const std::string_view piece : pieces) {
    if (std::fwrite(piece.data(), 1, piece.size(), file) != piece.size()) return false;
  }
  return std::fflush(file) == 0;
}

}  // namespace

Error file_error(const fs::path& path, std::string_view fault) {
  return Error(fmt::format("{}: {}", path.string(), fault));
}

std::string read_file(const fs::path& path) {
  const File file = open_to_read(path);
  std::string contents;
  std::array<char, 65536> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    contents.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) throw system_error(path, "read");
  return contents;
}

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces) {
  std::error_code unreachable;
  if (fs::is_other(fs::status(path, unreachable))) {
    // A device or a pipe is written to; renaming would replace it.
    const File file(std::fopen(path.c_str(), "wb"), std::fclose);
    if (!file || !write_pieces(file.get(), pieces)) throw system_error(path, "written");
    return;
  }

  const fs::path resolved = fs::canonical(path, unreachable);
  const fs::path target = resolved.empty() ? path : resolved;
  const std::string draft = fmt::format("{}.{:08x}.part", target.string(), std::random_device()());
  const File file(std::fopen(draft.c_str(), "wbx"), std::fclose);
  if (!file) throw system_error(path, "written");
  if (write_pieces(file.get(), pieces) && fsync(fileno(file.get())) == 0 &&
      std::rename(draft.c_str(), target.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  unlink(draft.c_str());
  errno = cause;
  throw system_error(path, "written");
}

MappedFile map_file(const fs::path& path) {
  const File file = open_to_read(path);
  if (!fs::is_regular_file(path)) throw file_error(path, "is not a regular file");
  const size_t size = fs::file_size(path);
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (start == MAP_FAILED) throw system_error(path, "mapped");
  return {{static_cast<std::byte*>(start), Mapping{start, size}}, static_cast<int64_t>(size)};
}

void refuse_lfs_pointer(const fs::path& path, std::string_view contents) {
  if (!contents.starts_with("version https://git-lfs")) return;
  throw file_error(path, "is a Git LFS pointer, not the file itself; run `git lfs pull` there");
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "logosc-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw file_error(name, std::generic_category().message(errno));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace logos
