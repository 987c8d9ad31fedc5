// Sorts the pairs of a row and an expert, so that one read of an expert serves all its rows.
#pragma once

#include <set>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// Gives each of `products` whose experts are a TopK of many rows a SortPairs, which those of one
/// choice share. A row that all heads share is gathered for each pair. Gives each node's new id.
std::vector<NodeId> sort_pairs(Graph& graph, const std::set<NodeId>& products);

}  // namespace logos
