#include "runtime/text/line_reader.h"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

#include "ir/files_read.h"
#include "runtime/system/files.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

constexpr size_t kBlockBytes = 1 << 16;
constexpr std::string_view kByteOrderMark = "\uFEFF";

Error system_error(const std::filesystem::path& path, std::string_view fault) {
  return file_error(path, fmt::format("{}: {}", fault, std::generic_category().message(errno)));
}

/// Without its mark, English in UTF-16 passes for UTF-8 with a zero byte beside each letter.
bool is_utf16(std::string_view start) {
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return true;
  return start.size() >= 4 &&
         ((start[0] == 0 && start[2] == 0) || (start[1] == 0 && start[3] == 0));
}

}  // namespace

LineReader::LineReader(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rb"), std::fclose) {
  if (!file_) throw system_error(path_, "cannot be read");
  note_file_read(path_);
  if (!std::filesystem::is_regular_file(path_)) copy_to_temporary_file();

  restart();
  if (is_utf16(block_)) throw file_error(path_, "is UTF-16; save it as UTF-8");
  while (block_.find('\n') == std::string::npos && line_end_ == '\n') {
    if (!fill()) line_end_ = '\r';
  }

  restart();
  while (const std::optional<Line> line = read_line()) {
    if (!carriage_return_ && line->text.find('\r') != std::string::npos) carriage_return_ = number_;
  }
  count_ = number_;
  restart();
}

LineReader::Line LineReader::next() {
  std::optional<Line> line = read_line();
  if (!line || (number_ == count_ && read_line())) {
    throw file_error(path_, "changed while it was being read");
  }
  return std::move(*line);
}

bool LineReader::fill() {
  block_.resize(kBlockBytes);
  block_.resize(std::fread(block_.data(), 1, block_.size(), file_.get()));
  if (std::ferror(file_.get()) != 0) throw system_error(path_, "cannot be read");
  at_ = 0;
  return !block_.empty();
}

void LineReader::copy_to_temporary_file() {
  File copy(std::tmpfile(), std::fclose);
  bool is_sound = copy != nullptr;
  while (is_sound && fill())
    is_sound = std::fwrite(block_.data(), block_.size(), 1, copy.get()) == 1;
  if (!is_sound || std::fflush(copy.get()) != 0) {
    throw system_error(path_, "cannot be kept in a temporary file");
  }
  file_ = std::move(copy);
}

void LineReader::restart() {
  std::rewind(file_.get());
  number_ = 0;
  fill();
  if (block_.starts_with(kByteOrderMark)) at_ = kByteOrderMark.size();
}

std::optional<LineReader::Line> LineReader::read_line() {
  if (at_ == block_.size() && !fill()) return std::nullopt;
  ++number_;
  Line line;
  std::string& text = line.text;
  for (bool has_ended = false; !has_ended && (at_ < block_.size() || fill());) {
    const size_t end = std::min(block_.find(line_end_, at_), block_.size());
    if (text.size() <= kMostBytes + 1) text.append(block_, at_, end - at_);
    has_ended = end < block_.size();
    at_ = has_ended ? end + 1 : end;
  }
  if (text.ends_with('\r')) text.pop_back();
  line.is_cut = text.size() > kMostBytes;
  if (line.is_cut) {
    size_t kept = kMostBytes;
    while (kept > kMostBytes - 3 && !starts_code_point(text[kept])) --kept;
    text.resize(kept);
  }
  if (const std::optional<size_t> invalid = first_invalid_byte(text)) {
    throw file_error(path_, fmt::format("line {} is not UTF-8, from its byte {}; save it as UTF-8",
                                        number_, *invalid + 1));
  }
  return line;
}

}  // namespace logos
