#include "fusion/partition.h"

#include <algorithm>
#include <set>

namespace logos {
namespace {

constexpr Partition::Place kSpacing = 1 << 20;

}  // namespace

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
      put(id * kSpacing, {id});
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
  for (const Place place : places) {
    const std::vector<NodeId>& group = groups_.at(place);
    nodes.insert(nodes.end(), group.begin(), group.end());
  }
  std::ranges::sort(nodes);
  return nodes;
}

std::optional<NodeId> Partition::merge(const std::vector<Place>& places) {
  // The result takes the last one's place. Only earlier groups that need one of the others can
  // close a cycle, or have to move.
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

  std::vector<NodeId> merged = members(places);
  for (const Place place : places) groups_.erase(place);
  put(last, std::move(merged));
  std::vector<std::vector<NodeId>> moved;
  for (const Place place : followers) moved.push_back(std::move(groups_.extract(place).mapped()));
  put_after(last, std::move(moved));
  return std::nullopt;
}

void Partition::put(Place place, std::vector<NodeId> group) {
  for (const NodeId id : group) place_of_[id] = place;
  groups_[place] = std::move(group);
}

/// If there is too little room, the following groups are spread out too, until n groups have at
/// least n * n places. Moving more of them at once makes moves rarer.
void Partition::put_after(Place place, std::vector<std::vector<NodeId>> moved) {
  Place step = kSpacing;
  for (auto next = groups_.upper_bound(place); next != groups_.end(); next = groups_.erase(next)) {
    const Place count = std::ssize(moved) + 1;
    if (next->first - place >= count * count) {
      step = (next->first - place) / count;
      break;
    }
    moved.push_back(std::move(next->second));
  }
  for (std::vector<NodeId>& group : moved) put(place += step, std::move(group));
}

}  // namespace logos
