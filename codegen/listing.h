// Helpers for printing generated code: indented lines, and comments that quote the user's program.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "ir/tile.h"

namespace logos {

class Listing {
 public:
  Listing(int indent_width, int depth) : indent_width_(indent_width), depth_(depth) {}

  template <class... Values>
  void line(fmt::format_string<Values...> format, Values&&... values) {
    text_.append(static_cast<size_t>(indent_width_) * depth_, ' ');
    text_ += fmt::format(format, std::forward<Values>(values)...) + '\n';
  }

  void blank_line() {
    if (!text_.empty() && !text_.ends_with("\n\n")) text_ += '\n';
  }

  void indent() { ++depth_; }
  void outdent() { --depth_; }

  /// A number that no value of this listing has yet.
  int next_number() { return numbered_++; }

  const std::string& text() const { return text_; }

 private:
  int indent_width_;
  int depth_;
  int numbered_ = 0;
  std::string text_;
};

/// The kernel's name in any target's code.
inline std::string entry_of(const tile::Kernel& kernel) { return "logos_" + kernel.name; }

/// The kernel's sentences, and then its classes.
std::vector<std::string> heading_of(const tile::Kernel& kernel);

/// Turns each line into a line comment that starts with `marker`. The text is escaped, so that it
/// cannot end the comment or continue it onto the next line.
std::string comments(std::string_view marker, const std::vector<std::string>& lines);

}  // namespace logos
