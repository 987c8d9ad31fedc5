// Computes a wide matrix multiplication, such as a language model's logits, a few rows at a time.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace logos {

/// Returns a graph that never holds all of `product` in memory, if that is possible. It is when
/// only narrow rows and sums over the rows are needed of it, as in a loss and its gradients.
std::optional<Graph> in_row_chunks(const Graph& graph, NodeId product);

}  // namespace logos
