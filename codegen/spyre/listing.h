// What the two printers share: text built a line at a time, and the names of values in it.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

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

/// How each value of a part is spelled, once it has been printed.
class PartNames {
 protected:
  explicit PartNames(const tile::Part& part) : part_(part), names_(part.values.size()) {}

  const std::string& operand(tile::ValueId id, size_t place) const {
    return names_[part_[id].operands[place]];
  }

  std::vector<std::string> names_of(const std::vector<tile::ValueId>& ids) const;

  tile::Axis along(tile::ValueId id, tile::Direction direction) const {
    return direction == tile::Direction::Rows ? part_[id].type.rows : part_[id].type.cols;
  }

  const tile::Part& part_;
  std::vector<std::string> names_;
};

/// The kernel's sentences and classes, as comments that start with `marker`.
std::string heading_of(const tile::Kernel& kernel, std::string_view marker);

/// The shortest decimal that reads back as this finite number. It always has a point.
std::string decimal(float number);

}  // namespace logos::spyre
