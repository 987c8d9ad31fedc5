// Computes only the rows that are read.
#pragma once

#include <set>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// Moves each Rows node among `views` back through the ops that work row by row and that nothing
/// else needs whole. Gives those ops, as nodes of the new graph.
std::vector<NodeId> narrow_to_needed_rows(Graph& graph, const std::set<NodeId>& views);

}  // namespace logos
