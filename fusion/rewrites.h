// The grants that change the graph, and so come before any grouping.
#pragma once

#include <vector>

#include "fusion/planner.h"

namespace logos {

/// An op that is as it is because of a class, which is therefore named on its stage.
struct Rewritten {
  const FusionClass* source;
  NodeId node;
};

/// Whether a class's matches change the graph, in place of proposing groups.
bool only_rewrites(const FusionClass& source);

std::vector<Rewritten> apply_rewrites(Graph& graph, const Registry& registry, const Limits& limits,
                                      const FusionOptions& options);

}  // namespace logos
