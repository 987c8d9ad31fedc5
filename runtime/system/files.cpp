#include "runtime/system/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <optional>
#include <random>
#include <system_error>

#include "ir/files_read.h"
#include "ir/mapping.h"

#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#endif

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
  note_file_read(path);
  return file;
}

/// Writes all of a file's contents, or throws.
using Fill = std::function<void(std::FILE*)>;

/// The number of the open file that a path such as /dev/fd/1 stands for.
std::optional<int> descriptor_named(const fs::path& path) {
  std::error_code unreachable;
  if (!fs::equivalent(path.parent_path(), "/dev/fd", unreachable)) return std::nullopt;
  const std::string name = path.filename();
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return number;
}

/// Where the links from `path` end, whether or not a file is there yet.
fs::path end_of_links(const fs::path& path) {
  constexpr int kMostLinks = 40;
  fs::path end = path;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code is_no_link;
    const fs::path next = fs::read_symlink(end, is_no_link);
    if (is_no_link || descriptor_named(end)) return end;
    end = end.parent_path() / next;
  }
  errno = ELOOP;
  throw system_error(path, "written");
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

std::string draft_name(const fs::path& target, uint32_t number) {
  return fmt::format("{}.{:08x}.part", target.string(), number);
}

/// A draft is locked for as long as its writer lives, so one that can be locked was abandoned.
void remove_abandoned_drafts(const fs::path& target) {
  const std::string stem = target.filename().string() + '.';
  std::error_code unreachable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_of(target), unreachable)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(stem)) continue;
    uint32_t number = 0;
    std::from_chars(name.data() + stem.size(), name.data() + name.size(), number, 16);
    if (name != draft_name(target.filename(), number)) continue;
    // NFS locks only a file that is open for writing.
    const int draft = open(entry.path().c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (draft == -1) continue;
    if (flock(draft, LOCK_EX | LOCK_NB) == 0) unlink(entry.path().c_str());
    close(draft);
  }
}

/// A file with no name yet, which vanishes if the process is killed. Null where there are none.
File open_unnamed([[maybe_unused]] const fs::path& folder) {
  int descriptor = -1;
#ifdef O_TMPFILE
  // It can be given a name only through /proc.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor = open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
  }
#endif
  return {descriptor == -1 ? nullptr : fdopen(descriptor, "wb"), std::fclose};
}

bool give_name(std::FILE* unnamed, const std::string& name) {
  const std::string link = fmt::format("/proc/self/fd/{}", fileno(unnamed));
  return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

/// Writes a draft beside `target` and renames it. A failure leaves its cause in errno.
bool replace_whole(const fs::path& target, const Fill& fill) {
  struct stat old{};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && access(target.c_str(), W_OK) != 0) return false;
  remove_abandoned_drafts(target);

  const std::string draft = draft_name(target, std::random_device()());
  File file = open_unnamed(folder_of(target));
  const bool is_named = !file;
  if (is_named) file.reset(std::fopen(draft.c_str(), "wbx"));
  if (!file) return false;
  flock(fileno(file.get()), LOCK_EX);
  // Some file systems have no permissions to set.
  if (exists) fchmod(fileno(file.get()), old.st_mode & ACCESSPERMS);
  try {
    fill(file.get());
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
  if (fsync(fileno(file.get())) == 0 && (is_named || give_name(file.get(), draft)) &&
      std::rename(draft.c_str(), target.c_str()) == 0) {
    return true;
  }
  const int cause = errno;
  unlink(draft.c_str());
  errno = cause;
  return false;
}

}  // namespace

Error file_error(const fs::path& path, std::string_view fault) {
  return Error(fmt::format("{}: {}", path.string(), fault));
}

std::string read_file(const fs::path& path, size_t most_bytes) {
  const File file = open_to_read(path);
  std::string contents;
  std::array<char, 65536> block{};
  while (const size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    if (count > most_bytes - contents.size()) {
      throw file_error(path, fmt::format("has more than {} bytes, which is the limit", most_bytes));
    }
    contents.append(block.data(), count);
  }
  if (std::ferror(file.get()) != 0) throw system_error(path, "read");
  return contents;
}

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces) {
  stream_file(path, [&](const WriteBytes& write) {
    for (const std::string_view piece : pieces) write(piece);
  });
}

void stream_file(const fs::path& path, const std::function<void(const WriteBytes&)>& produce) {
  const auto fill = [&](std::FILE* file) {
    produce([&](std::string_view piece) {
      if (piece.empty() || std::fwrite(piece.data(), 1, piece.size(), file) == piece.size()) return;
      throw system_error(path, "written");
    });
    if (std::fflush(file) != 0) throw system_error(path, "written");
  };
  const fs::path target = end_of_links(path);
  const std::optional<int> descriptor = descriptor_named(target);
  std::error_code unreachable;
  if (!descriptor && !fs::is_other(target, unreachable)) {
    if (!replace_whole(target, fill)) throw system_error(path, "written");
    return;
  }
  // Opening a descriptor's file afresh would drop what the shell has already put there.
  const File file(descriptor ? fdopen(dup(*descriptor), "wb") : std::fopen(target.c_str(), "wb"),
                  std::fclose);
  if (!file) throw system_error(path, "written");
  fill(file.get());
}

MappedFile map_file(const fs::path& path) {
  std::error_code unreachable;
  if (fs::is_directory(path, unreachable) || fs::is_other(path, unreachable)) {
    throw file_error(path, "is not a regular file");
  }
  const File file = open_to_read(path);
  struct stat status{};
  if (fstat(fileno(file.get()), &status) != 0) throw system_error(path, "read");
  const size_t size = status.st_size;
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (start == MAP_FAILED) throw system_error(path, "mapped");
#if __has_feature(address_sanitizer)
  // The rest of the last page can be read, which would hide a read past the file's end.
  ASAN_POISON_MEMORY_REGION(static_cast<char*>(start) + size, -size % getpagesize());
#endif
  return {{static_cast<std::byte*>(start), Mapping{start, size}}, status.st_size};
}

void refuse_placeholder(const fs::path& path, std::string_view contents) {
  if (contents.empty()) throw file_error(path, "is empty");
  if (contents.starts_with("version https://git-lfs")) {
    throw file_error(path, "is a Git LFS pointer, not the file itself; run `git lfs pull` there");
  }
  for (const char* opening : {"<!DOCTYPE", "<!doctype", "<html"}) {
    if (!contents.starts_with(opening)) continue;
    throw file_error(path, "is a web page, not the file itself; download it again");
  }
}

FileLock::FileLock(const fs::path& path)
    : descriptor_(open(path.c_str(),
                       (fs::is_directory(path) ? O_RDONLY : O_RDWR | O_CREAT) | O_CLOEXEC,
                       DEFFILEMODE)) {
  if (descriptor_ == -1) throw system_error(path, "locked");
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

FileLock::~FileLock() { close(descriptor_); }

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
