// Shares out among the workers a long sum, or a long scan, that has too few results to occupy them.
#pragma once

#include "ir/graph_builder.h"
#include "ir/limits.h"

namespace logos {

/// Adds nodes that give the value of `node`, and gives the last; or nothing, if it is better whole.
std::optional<NodeId> split_for_workers(GraphBuilder& builder, const Node& node,
                                        const Limits& limits);

}  // namespace logos
