// Generated text, built a line at a time.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

#include "ir/tile.h"

namespace logos::spyre {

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

/// The kernel's sentences and classes, as comments that start with `marker`.
std::string heading_of(const tile::Kernel& kernel, std::string_view marker);

/// The shortest decimal that reads back as this finite number. It always has a point.
std::string decimal(float number);

}  // namespace logos::spyre
