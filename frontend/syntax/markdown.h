// A LOGOS file is Markdown. This finds the sections that hold code, and leaves the prose out.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/diagnostic.h"

namespace logos::frontend {

struct Section {
  enum class Kind : uint8_t { Main, Function, Use };

  Kind kind;
  int line;          ///< The line of the heading, from 1.
  std::string code;  ///< From the heading's line on, with the Markdown blanked out.
};

/// A byte that is not UTF-8 becomes U+FFFD.
std::shared_ptr<const Source> split_into_lines(std::string_view text, const std::string& path);

Span whole_line(const std::shared_ptr<const Source>& source, int line);

std::vector<Section> code_sections(const Source& source);

/// In a file with no `## Main`, a line that was likely meant as one.
std::optional<Span> misspelled_main(const std::shared_ptr<const Source>& source);

/// Both straight and curly quotation marks count.
bool starts_with_quotation_mark(std::string_view text);

}  // namespace logos::frontend
