#include "fusion/ordering.h"

#include <algorithm>
#include <set>

namespace logos {
namespace {

/// A group that stores no more items than this, such as a step's learning rate, may run early too.
constexpr int64_t kFewItems = 1 << 12;

/// A smaller saving is not worth departing from the order of the program's sentences.
constexpr int64_t kLeastSaving = 1 << 20;

/// Simulates a run of the groups, to measure the live temporaries. Sizes are in items.
class Rehearsal {
 public:
  Rehearsal(const Subject& subject, const Partition& partition) {
    const Graph& graph = subject.graph;
    std::vector<int> group_of(graph.nodes.size(), kNone);
    for (const auto& [place, nodes] : partition.groups()) {
      for (const NodeId id : nodes) group_of[id] = static_cast<int>(groups_.size());
      groups_.push_back({place});
    }
    std::vector<NodeId> first_version(graph.nodes.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      const NodeId previous = previous_version(graph, id);
      first_version[id] = previous == kNone ? id : first_version[previous];
      if (group_of[id] == kNone) continue;
      for (const NodeId next : partition.successors(id)) {
        if (group_of[next] != group_of[id] &&
            groups_[group_of[id]].later.insert(group_of[next]).second)
          ++groups_[group_of[next]].awaited;
      }
      const NodeId first = first_version[id];
      if (group_of[first] == kNone || subject.is_result[id]) continue;
      for (const NodeId reader : subject.readers[id]) {
        if (group_of[reader] == group_of[first]) continue;
        const auto [entry, is_new] = values_.try_emplace(first, graph[first].type.items());
        if (is_new) groups_[group_of[first]].stored += entry->second.items;
        entry->second.readers.insert(group_of[reader]);
        groups_[group_of[reader]].loaded.insert(first);
      }
    }
  }

  struct Outcome {
    std::vector<Partition::Place> order;
    int64_t peak = 0;
  };

  Outcome run(bool hurries) && {
    for (int group = 0; group < std::ssize(groups_); ++group) changed_.insert(group);
    for (int group = 0; group < std::ssize(groups_); ++group) {
      if (!groups_[group].has_run) take(group);
      while (hurries && !changed_.empty()) {
        const int other = changed_.extract(changed_.begin()).value();
        if (!groups_[other].has_run && groups_[other].awaited == 0 && growth(other) <= kFewItems)
          take(other);
      }
    }
    return std::move(outcome_);
  }

 private:
  struct Group {
    Partition::Place place;
    std::set<int> later{};
    int awaited = 0;
    int64_t stored = 0;
    std::set<NodeId> loaded{};
    bool has_run = false;
  };

  struct Stored {
    int64_t items;
    std::set<int> readers{};  ///< Those that have yet to run.
  };

  int64_t growth(int group) const {
    int64_t items = groups_[group].stored;
    for (const NodeId id : groups_[group].loaded) {
      if (values_.at(id).readers.size() == 1) items -= values_.at(id).items;
    }
    return items;
  }

  void take(int index) {
    Group& group = groups_[index];
    outcome_.order.push_back(group.place);
    outcome_.peak = std::max(outcome_.peak, alive_ + group.stored);
    alive_ += growth(index);
    group.has_run = true;
    for (const NodeId id : group.loaded) {
      std::set<int>& readers = values_.at(id).readers;
      readers.erase(index);
      if (readers.size() == 1) changed_.insert(*readers.begin());
    }
    for (const int next : group.later) {
      if (--groups_[next].awaited == 0) changed_.insert(next);
    }
  }

  std::vector<Group> groups_;
  std::map<NodeId, Stored> values_;  ///< By their first versions.
  std::set<int> changed_;            ///< Groups that may have become ready, or worth running.
  int64_t alive_ = 0;
  Outcome outcome_;
};

}  // namespace

std::vector<Partition::Place> running_order(const Subject& subject, const Partition& partition) {
  Rehearsal rehearsal(subject, partition);
  const Rehearsal::Outcome own = Rehearsal(rehearsal).run(/*hurries=*/false);
  const Rehearsal::Outcome hurried = std::move(rehearsal).run(/*hurries=*/true);
  return own.peak - hurried.peak > std::max(kLeastSaving, own.peak / 10) ? hurried.order
                                                                         : own.order;
}

}  // namespace logos
