// Avoids computing rows that nothing reads, such as all but the last token's in a model's last
// layer.
#pragma once

#include <set>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// Moves each of `views`, which select rows, back through the row-wise ops that nothing else needs
/// in full. Returns those ops, as nodes of the new graph.
std::vector<NodeId> narrow_to_needed_rows(Graph& graph, const std::set<NodeId>& views);

}  // namespace logos
