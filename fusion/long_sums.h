// Splits a long sum or scan among the workers, when it has too few results to occupy them.
#pragma once

#include "ir/graph_builder.h"
#include "ir/limits.h"

namespace logos {

/// Adds nodes that compute `node` in parts, and returns the last. Returns nothing if it would not
/// pay.
std::optional<NodeId> split_for_workers(GraphBuilder& builder, const Node& node,
                                        const Limits& limits);

}  // namespace logos
