// Makes every write safe to do in place.
#pragma once

#include "ir/graph.h"

namespace logos {

/// The graph with a Copy wherever a write would destroy a version that is still needed. In the
/// result, each version has at most one writer, and all its other readers stand before that one.
Graph protect_versions(const Graph& graph);

}  // namespace logos
