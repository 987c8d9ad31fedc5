#include "codegen/spyre/listing.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace logos::spyre {

std::vector<std::string> PartNames::names_of(const std::vector<tile::ValueId>& ids) const {
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const tile::ValueId id : ids) names.push_back(names_[id]);
  return names;
}

std::string heading_of(const tile::Kernel& kernel, std::string_view marker) {
  std::vector<std::string> lines = kernel.sentences;
  if (!kernel.classes.empty()) {
    lines.push_back(fmt::format("Classes: {}", fmt::join(kernel.classes, ", ")));
  }
  std::string heading;
  for (std::string& line : lines) {
    // A carriage return would end the comment, and Python refuses a file with a NUL.
    std::ranges::replace_if(line, [](unsigned char byte) { return byte < ' '; }, ' ');
    heading += fmt::format("{} {}\n", marker, line);
  }
  return heading;
}

std::string decimal(float number) {
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

}  // namespace logos::spyre
