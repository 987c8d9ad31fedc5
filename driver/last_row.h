// A prompt needs logits for its last token alone, so its final ops can run on one row.
#pragma once

#include "ir/graph.h"

namespace logos {

/// The graph in which the result at `index` is only its last row. Ops that treat each row apart,
/// and whose other rows nothing reads, compute that row alone. State is written as before.
Graph narrowed_to_last_row(const Graph& graph, size_t index);

}  // namespace logos
