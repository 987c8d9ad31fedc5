// For the commands that would like a whole graph, but can do without.
#pragma once

#include <algorithm>
#include <optional>

#include "frontend/frontend.h"

namespace logos {

/// Gives nothing if the program's course depends on a computed tensor, so that only a run shows it.
inline std::optional<Trace> trace_unless_branching(const Program& program,
                                                   const Environment& environment) {
  try {
    return trace_program(program, environment);
  } catch (const Error& error) {
    constexpr std::string_view kNeedsRun = "E0312";
    if (std::ranges::count(error.diagnostics(), kNeedsRun, &Diagnostic::code) == 0) throw;
    return std::nullopt;
  }
}

}  // namespace logos
