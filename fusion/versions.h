// Makes every write safe to do in place.
#pragma once

#include "ir/graph.h"

namespace logos {

/// Inserts a Copy wherever a write would destroy a version that is still needed. Afterwards each
/// version has at most one writer, and all its other readers come before that writer.
Graph protect_versions(const Graph& graph);

}  // namespace logos
