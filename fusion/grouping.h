// Which ops share a stage: the classes propose, and legality and cost decide.
#pragma once

#include "fusion/partition.h"
#include "fusion/planner.h"

namespace logos {

/// A match: one class's permission for some nodes to share a stage.
struct Proposal {
  const FusionClass* source;
  std::vector<NodeId> nodes;
  bool joins_siblings = false;  ///< They are alike, and no result connects them.
  bool has_bias = false;        ///< Its class has the field `bias`.
  bool has_acted = false;       ///< It merged groups, or changed the graph.
  bool is_too_costly = false;
  std::string refusal{};
};

/// By falling priority.
std::vector<Proposal> propose(const Subject& subject, const Registry& registry,
                              const FusionOptions& options);

/// Merges the groups that each proposal touches, or notes in it why not. The general classes come
/// last, the greatest saving first, and only where there is a saving.
void merge_groups(std::vector<Proposal>& proposals, const Subject& subject, const Limits& limits,
                  Partition& partition);

}  // namespace logos
