// The lines of a UTF-8 file of any size, one at a time.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace logos {

/// A line ends at LF or CRLF, or at the file's end, and a blank line counts. CR alone ends a line
/// only in a file that has no LF. A byte order mark is dropped.
class LineReader {
 public:
  static constexpr size_t kMostBytes = 1 << 20;

  struct Line {
    std::string text;
    bool is_cut = false;  ///< It went on beyond `kMostBytes`.
  };

  /// Reads the file through, so that its lines are counted and a fault shows before any work is
  /// done. What comes from a pipe is kept in a temporary file.
  explicit LineReader(std::filesystem::path path);

  int64_t count() const { return count_; }

  /// The first line, from 1, that holds a CR, which some programs would take for a line's end.
  std::optional<int64_t> first_with_carriage_return() const { return carriage_return_; }

  /// No more than `count` times.
  Line next();

 private:
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  bool fill();
  void copy_to_temporary_file();
  void restart();
  std::optional<Line> read_line();

  std::filesystem::path path_;
  File file_;
  std::string block_;
  size_t at_ = 0;  ///< In the block.
  char line_end_ = '\n';
  int64_t number_ = 0;  ///< Of the last line that was read.
  int64_t count_ = 0;
  std::optional<int64_t> carriage_return_;
};

}  // namespace logos
