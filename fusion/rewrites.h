// The passes that change the graph before its ops are grouped.
#pragma once

#include <vector>

#include "fusion/planner.h"

namespace logos {

/// An op that a class has changed. Its stage lists that class.
struct Rewritten {
  const FusionClass* source;
  NodeId node;
};

/// Whether a class's matches change the graph, in place of proposing groups.
bool only_rewrites(const FusionClass& source);

std::vector<Rewritten> apply_rewrites(Graph& graph, const Registry& registry, const Limits& limits,
                                      const FusionOptions& options);

}  // namespace logos
