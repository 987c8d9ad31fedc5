// Decides which ops share a stage. The classes propose merges, and legality and cost decide them.
#pragma once

#include "fusion/partition.h"
#include "fusion/planner.h"

namespace logos {

/// A match of one class's pattern, which permits these nodes to share a stage.
struct Proposal {
  const FusionClass* source;
  std::vector<NodeId> nodes;
  bool joins_siblings = false;  ///< The nodes are independent of each other.
  bool has_bias = false;        ///< Its class has the field `bias`.
  bool has_acted = false;       ///< It merged groups, or changed the graph.
  bool is_too_costly = false;
  std::string refusal{};
};

/// Returns the matches of all the enabled classes, by falling priority.
std::vector<Proposal> propose(const Subject& subject, const Registry& registry,
                              const FusionOptions& options);

/// Merges the groups that each proposal touches, or records in the proposal why not. The general
/// classes come last, with the greatest saving first, and merge only where there is a saving.
void merge_groups(std::vector<Proposal>& proposals, const Subject& subject, const Limits& limits,
                  Partition& partition);

}  // namespace logos
