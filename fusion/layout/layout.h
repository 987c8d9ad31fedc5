// Chooses the order in which each temporary's axes are stored.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace logos {

/// Turns each sum of products over windows, such as a convolution, into a matrix multiplication
/// whose result has its channels last. The ops that follow keep that order for as long as they can.
/// Returns nothing if the graph has no such sum.
std::optional<Graph> with_chosen_layouts(const Graph& graph);

}  // namespace logos
