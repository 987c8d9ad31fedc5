// A file that is open in the editor, and places in it as the protocol counts them.
#pragma once

#include <compare>
#include <memory>
#include <string>
#include <string_view>

#include "ir/diagnostic.h"

namespace logos::lsp {

/// Both count from 0, and characters are UTF-16 code units.
struct Position {
  int line = 0;
  int character = 0;

  auto operator<=>(const Position&) const = default;
};

struct Range {
  Position start;
  Position end;
};

struct Edit {
  Range range;
  std::string text;
};

Range range_of(const Span& span);

class Document {
 public:
  Document(std::string uri, std::string text);

  const std::string& uri() const { return uri_; }
  const std::string& path() const { return source_->path; }
  const std::string& text() const { return text_; }
  const Source& source() const { return *source_; }

  bool holds(const Span& span) const { return span.source && span.source->path == path(); }

  /// These two allow for a byte order mark, which the editor counts and the compiler drops.
  Range range_of(const Span& span) const;
  Range range_of_line(int line) const;

  /// The line's text up to a position, which may lie past its end.
  std::string_view line_before(Position position) const;

 private:
  int hidden_units(int line) const;

  std::string uri_;
  std::string text_;
  std::shared_ptr<const Source> source_;
};

int utf16_length(std::string_view text);

std::string uri_of(const std::string& path);

}  // namespace logos::lsp
