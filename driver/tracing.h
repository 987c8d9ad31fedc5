// For the commands that would like a whole graph, but can do without.
#pragma once

#include <optional>
#include <vector>

#include "driver/compiler.h"
#include "frontend/frontend.h"

namespace logos {

/// Gives nothing if the program's course depends on a computed tensor, so that only a run shows it.
std::optional<Trace> trace_unless_branching(const Program& program, const Environment& environment);

/// The graphs that a run meets, in order, less those that repeat an earlier one's kernels and
/// sentences. It runs on the CPU, so the compiler's own target needs no device.
std::vector<Graph> distinct_graphs(const Compiler& compiler, const Program& program,
                                   Environment environment);

}  // namespace logos
