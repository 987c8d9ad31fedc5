// Tensor parallelism: from a program's graph to the graph of one rank.
#pragma once

#include "ir/graph.h"

namespace logos {

/// The graph that rank `index`, from 0, runs among `count`. It has no Split, and every rank gets
/// the whole of each result. The ranks must all have the same graph and inputs.
Graph share_of_rank(const Graph& graph, int64_t index, int64_t count);

}  // namespace logos
