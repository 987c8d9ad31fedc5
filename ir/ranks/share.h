// Tensor parallelism: from a program's graph to the graph of one rank.
#pragma once

#include "ir/graph.h"

namespace logos {

/// The graph that rank `index`, from 0, runs among `count`. It has no Split, and every rank gets
/// the whole of each result. The ranks must all have the same graph and inputs.
Graph share_of_rank(const Graph& graph, int64_t index, int64_t count);

/// If a rank keeps only a part of a state, the state's name says which: "keys, part 1 to 32". This
/// gives the name that the program used.
std::string_view whole_state_name(std::string_view name);

}  // namespace logos
