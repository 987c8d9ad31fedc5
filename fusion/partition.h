// The graph's ops in groups, kept in an order in which the groups can run.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "fusion/subject.h"

namespace logos {

class Partition {
 public:
  /// A group is identified by its place in the order. Places are far apart, so that a merge can put
  /// groups between two others without renumbering the rest.
  using Place = int64_t;

  /// Starts with one op in each group. A version's readers come before the op that overwrites it.
  explicit Partition(const Subject& subject);

  /// The groups that hold `nodes`, in order and without repeats.
  std::vector<Place> places_of(const std::vector<NodeId>& nodes) const;

  /// All the nodes of those groups, sorted.
  std::vector<NodeId> members(const std::vector<Place>& places) const;

  /// Merges the groups. If that would make a cycle, nothing changes, and a node of another group on
  /// the cycle is returned.
  std::optional<NodeId> merge(const std::vector<Place>& places);

  const std::map<Place, std::vector<NodeId>>& groups() const { return groups_; }

  /// The nodes that must wait for this one.
  const std::vector<NodeId>& successors(NodeId id) const { return successors_[id]; }

 private:
  void put(Place place, std::vector<NodeId> group);
  void put_after(Place place, std::vector<std::vector<NodeId>> moved);

  std::vector<std::vector<NodeId>> successors_;
  std::map<Place, std::vector<NodeId>> groups_;
  std::vector<Place> place_of_;
};

}  // namespace logos
