// Tells a file's code from its prose.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ir/diagnostic.h"

namespace logos::frontend {

struct Section {
  enum class Kind : uint8_t { Main, Function, Use };

  Kind kind;
  int line;          ///< The heading's.
  std::string code;  ///< From the heading's line on, with the Markdown blanked out.
};

std::shared_ptr<const Source> split_into_lines(std::string_view text, const std::string& path);

std::vector<Section> code_sections(const Source& source);

}  // namespace logos::frontend
