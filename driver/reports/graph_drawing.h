// The graph as a picture, in which each launch is a band around its ops.
#pragma once

#include <string>
#include <string_view>

#include "driver/reports/explanation.h"

namespace logos {

/// Text that stays text in HTML or SVG, inside a quoted attribute too.
std::string escape_markup(std::string_view text);

/// An SVG element. Repeated launches are drawn once, and launch n's band has the class "k<n>".
std::string draw_graph(const Explanation& explanation);

}  // namespace logos
