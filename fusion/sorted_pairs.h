// Sorts a mixture of experts' (row, expert) pairs, so that each expert's weights are read only
// once.
#pragma once

#include <set>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// Adds a SortPairs to each of `products` whose experts are a TopK of many rows. An input row that
/// all the heads share is gathered once for each pair. Returns each node's new id.
std::vector<NodeId> sort_pairs(Graph& graph, const std::set<NodeId>& products);

}  // namespace logos
