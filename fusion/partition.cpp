#include "fusion/partition.h"

#include <algorithm>
#include <set>

namespace logos {

Partition::Partition(const Subject& subject)
    : successors_(subject.readers), place_of_(subject.graph.nodes.size(), kNone) {
  const Graph& graph = subject.graph;
  NodeId last_sum = kNone;
  for (NodeId id = 0; id < graph.size(); ++id) {
    // Ranks may fuse differently, and must still make their exchanges in one order.
    if (graph[id].is<op::RankSum>()) {
      if (last_sum != kNone) successors_[last_sum].push_back(id);
      last_sum = id;
    }
    if (graph[id].is_second_result() && place_of_[id - 1] != kNone) {
      place_of_[id] = place_of_[graph[id].operands[0]];
      groups_[place_of_[id]].push_back(id);
    } else if (subject.is_op[id]) {
      place_of_[id] = static_cast<Place>(groups_.size());
      groups_.push_back({id});
    }
    const NodeId version = overwritten_by(graph[id]);
    if (version == kNone) continue;
    for (const NodeId reader : subject.readers[version]) {
      if (reader != id) successors_[reader].push_back(id);
    }
  }
}

std::vector<Partition::Place> Partition::places_of(const std::vector<NodeId>& nodes) const {
  std::set<Place> places;
  for (const NodeId id : nodes) places.insert(place_of_[id]);
  return {places.begin(), places.end()};
}

std::vector<NodeId> Partition::members(const std::vector<Place>& places) const {
  std::vector<NodeId> nodes;
  for (const Place place : places)
    nodes.insert(nodes.end(), groups_[place].begin(), groups_[place].end());
  std::ranges::sort(nodes);
  return nodes;
}

std::optional<NodeId> Partition::merge(const std::vector<Place>& places) {
  // Only the groups between the first and the last can close a cycle, or have to move.
  const Place first = places.front();
  const Place last = places.back();
  const auto is_merged = [&](Place place) { return std::ranges::binary_search(places, place); };
  std::set<Place> followers;
  for (std::vector<Place> pending = places; !pending.empty();) {
    const Place place = pending.back();
    pending.pop_back();
    for (const NodeId id : groups_[place]) {
      for (const NodeId successor : successors_[id]) {
        const Place next = place_of_[successor];
        if (is_merged(next) && !is_merged(place)) return id;
        if (next < last && !is_merged(next) && followers.insert(next).second)
          pending.push_back(next);
      }
    }
  }

  std::vector<std::vector<NodeId>> order;
  std::vector<NodeId> merged = members(places);
  for (Place place = first; place <= last; ++place) {
    if (!is_merged(place) && !followers.contains(place)) order.push_back(std::move(groups_[place]));
  }
  order.resize(order.size() + places.size() - 1);
  order.push_back(std::move(merged));
  for (const Place place : followers) order.push_back(std::move(groups_[place]));

  for (Place place = first; place <= last; ++place) {
    groups_[place] = std::move(order[place - first]);
    for (const NodeId id : groups_[place]) place_of_[id] = place;
  }
  return std::nullopt;
}

}  // namespace logos
