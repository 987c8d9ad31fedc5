// How both printers spell a part's values and numbers.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "ir/tile.h"

namespace logos::spyre {

/// The name of each value of a part, once it has been printed.
class PartNames {
 protected:
  explicit PartNames(const tile::Part& part) : part_(part), names_(part.values.size()) {}

  const std::string& operand(tile::ValueId id, size_t place) const {
    return names_[part_[id].operands[place]];
  }

  std::vector<std::string> names_of(const std::vector<tile::ValueId>& ids) const {
    std::vector<std::string> names;
    names.reserve(ids.size());
    for (const tile::ValueId id : ids) names.push_back(names_[id]);
    return names;
  }

  tile::Axis along(tile::ValueId id, tile::Direction direction) const {
    return direction == tile::Direction::Rows ? part_[id].type.rows : part_[id].type.cols;
  }

  const tile::Part& part_;
  std::vector<std::string> names_;
};

/// The shortest decimal that reads back as this finite number. It always has a point.
inline std::string decimal(float number) {
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

}  // namespace logos::spyre
