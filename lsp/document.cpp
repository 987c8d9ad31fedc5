#include "lsp/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>

#include "frontend/syntax/markdown.h"

namespace logos::lsp {
namespace {

constexpr std::string_view kFileScheme = "file:";

/// The UTF-16 units of the character that this byte of UTF-8 starts; 0 if it starts none.
int units_of(char byte) {
  if (!starts_code_point(byte)) return 0;
  return static_cast<unsigned char>(byte) >= 0xF0 ? 2 : 1;
}

std::string_view line_of(const Source* source, int line) {
  if (source == nullptr || line < 0 || line >= std::ssize(source->lines)) return {};
  return source->lines[line];
}

Position position_of(const Source* source, int line, int column) {
  Position position{std::max(line - 1, 0), 0};
  for (const char byte : line_of(source, position.line)) {
    if (starts_code_point(byte) && --column <= 0) break;
    position.character += units_of(byte);
  }
  return position;
}

/// A text that has never been saved has another scheme, and its URI stands in for a path.
std::string path_of(std::string_view uri) {
  if (!uri.starts_with(kFileScheme)) return std::string(uri);
  uri.remove_prefix(kFileScheme.size());
  if (uri.starts_with("//")) uri.remove_prefix(std::min(uri.find('/', 2), uri.size()));
  std::string path;
  while (!uri.empty()) {
    unsigned char byte = 0;
    const bool is_escape = uri.size() > 2 && uri[0] == '%' &&
                           std::from_chars(&uri[1], uri.data() + 3, byte, 16).ptr == uri.data() + 3;
    path += is_escape ? static_cast<char>(byte) : uri[0];
    uri.remove_prefix(is_escape ? 3 : 1);
  }
  return path;
}

}  // namespace

Range range_of(const Span& span) {
  const Position start = position_of(span.source.get(), span.line, span.column);
  return {start, std::max(start, position_of(span.source.get(), span.end_line, span.end_column))};
}

Document::Document(std::string uri, std::string text)
    : uri_(std::move(uri)),
      text_(std::move(text)),
      source_(frontend::split_into_lines(text_, path_of(uri_))) {}

int Document::hidden_units(int line) const {
  return line == 0 && text_.starts_with("\uFEFF") ? 1 : 0;
}

Range Document::range_of(const Span& span) const {
  Range range = lsp::range_of(span);
  for (Position* end : {&range.start, &range.end}) end->character += hidden_units(end->line);
  return range;
}

Range Document::range_of_line(int line) const {
  const int start = hidden_units(line - 1);
  return {{line - 1, start}, {line - 1, start + utf16_length(line_of(source_.get(), line - 1))}};
}

std::string_view Document::line_before(Position position) const {
  const std::string_view line = line_of(source_.get(), position.line);
  int units = hidden_units(position.line);
  size_t end = 0;
  while (end < line.size() && (units < position.character || !starts_code_point(line[end]))) {
    units += units_of(line[end++]);
  }
  return line.substr(0, end);
}

int utf16_length(std::string_view text) {
  int units = 0;
  for (const char byte : text) units += units_of(byte);
  return units;
}

std::string uri_of(const std::string& path) {
  constexpr std::string_view kPlainMarks = "/-._~";
  std::string uri = fmt::format("{}//", kFileScheme);
  for (const char letter : std::filesystem::absolute(path).string()) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_plain = std::isalnum(byte) != 0 || kPlainMarks.find(letter) != std::string::npos;
    uri += is_plain ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return uri;
}

}  // namespace logos::lsp
