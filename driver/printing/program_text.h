// Prints a graph as a LOGOS program that computes the same values, for `--emit logos`.
#pragma once

#include <string>

#include "frontend/frontend.h"

namespace logos {

/// `trace` must come from `program` and `environment`, which distinguish its inputs from its
/// literals. Throws an Error, with the reason, if no LOGOS program can express the graph.
std::string to_logos(const Trace& trace, const Program& program, const Environment& environment);

/// For a trace whose Input nodes are all declared inputs, as a model's are. `checkpoint` may be
/// null if no weights are stacked.
std::string to_logos(const Trace& trace, const Checkpoint* checkpoint);

}  // namespace logos
