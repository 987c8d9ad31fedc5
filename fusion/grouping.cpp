#include "fusion/grouping.h"

#include <fmt/format.h>

#include <algorithm>

#include "fusion/cost.h"
#include "fusion/legality.h"
#include "fusion/reach.h"
#include "fusion/rewrites.h"
#include "fusion/schedule/schedule.h"

namespace logos {
namespace {

/// Independent writes share a launch only if that saves at least this fraction of their cost.
constexpr double kLeastShare = 0.05;

class Grouper {
 public:
  Grouper(const Subject& subject, const Limits& limits, Partition& partition)
      : subject_(subject), limits_(limits), partition_(partition) {}

  /// Returns whether any groups were merged.
  bool try_to_merge(Proposal& proposal) {
    const std::vector<Partition::Place> places = partition_.places_of(proposal.nodes);
    proposal.is_too_costly = false;
    if (places.size() == 1) return false;
    const Trial& merged = trial(partition_.members(places));
    proposal.refusal = merged.refusal;
    if (!proposal.refusal.empty()) return false;
    if ((proposal.source->is_general() || repeats_work(proposal)) && saving(proposal) <= 0) {
      proposal.is_too_costly = true;
      proposal.refusal = fmt::format("its estimated cost would be {:.3g}, against {:.3g} apart",
                                     cost(partition_.members(places)), cost_apart(places));
      return false;
    }
    if (only_shares_a_launch(proposal) && saving(proposal) < kLeastShare * cost_apart(places)) {
      proposal.refusal =
          "the launch that it saves is little beside their work, and one would wait for the other";
      return false;
    }
    if (const std::optional<NodeId> between = partition_.merge(places)) {
      proposal.refusal = mention(subject_.graph[*between]) + " must run in between";
      return false;
    }
    return proposal.has_acted = true;
  }

  /// The copies that fusion/layout/ makes of one op's operands are independent, so they can share a
  /// launch. No class proposes this, because the program has no such ops.
  void share_launches_of_copies() {
    const Graph& graph = subject_.graph;
    // For each op of the program, one node from each group that only copies for it.
    std::map<NodeId, std::vector<NodeId>> copies;
    for (const auto& [place, group] : partition_.groups()) {
      const NodeId served = graph[group.front()].stands_for;
      const auto copies_for_it = [&](NodeId id) {
        const Node& node = graph[id];
        const bool folds = node.body && has_fold(*node.body);
        return node.stands_for == served && node.is<op::View, op::Formula>() && !folds;
      };
      if (served != kNone && std::ranges::all_of(group, copies_for_it))
        copies[served].push_back(group.front());
    }
    for (const auto& [served, nodes] : copies) {
      const std::vector<Partition::Place> places = partition_.places_of(nodes);
      const std::vector<NodeId> members = partition_.members(places);
      if (places.size() > 1 && trial(members).refusal.empty() && cost(members) < cost_apart(places))
        partition_.merge(places);
    }
  }

  double saving(const Proposal& proposal) {
    const std::vector<Partition::Place> places = partition_.places_of(proposal.nodes);
    if (places.size() == 1 || !trial(partition_.members(places)).refusal.empty()) return 0;
    return cost_apart(places) - cost(partition_.members(places));
  }

 private:
  struct Trial {
    std::vector<Task> tasks{};
    std::string refusal{};
    std::optional<double> cost{};
  };

  /// Whether it fuses a matrix that is broadcast along a batch, and so recomputes it for each
  /// sample.
  bool repeats_work(const Proposal& proposal) const {
    const Node& first = subject_.graph[proposal.nodes.front()];
    const Node& last = subject_.graph[proposal.nodes.back()];
    return first.is<op::Map>() && last.is<op::Map>() && first.type.rows() < last.type.rows() &&
           first.type.cols() > 1 && first.type.from_end(last.type.row_axis()).size > 1;
  }

  bool only_shares_a_launch(const Proposal& proposal) const {
    return proposal.joins_siblings && std::ranges::all_of(proposal.nodes, [&](NodeId id) {
             return subject_.graph[id].is<op::SetRows>();
           });
  }

  /// Trials are cached, because many proposals touch the same two large groups.
  Trial& trial(const std::vector<NodeId>& group) {
    const auto [entry, is_new] = trials_.try_emplace(group);
    try {
      if (is_new) entry->second.tasks = form_tasks(subject_, group, limits_);
    } catch (const Refusal& refusal) {
      entry->second.refusal = refusal.reason;
    }
    return entry->second;
  }

  double cost(const std::vector<NodeId>& group) {
    Trial& tried = trial(group);
    if (tried.cost) return *tried.cost;
    for (Task& task : tried.tasks) task.schedule = default_schedule(subject_.graph, task, limits_);
    return tried.cost.emplace(cost_of(subject_.graph, tried.tasks, limits_));
  }

  double cost_apart(const std::vector<Partition::Place>& places) {
    double total = 0;
    for (const Partition::Place place : places) total += cost(partition_.members({place}));
    return total;
  }

  const Subject& subject_;
  const Limits& limits_;
  Partition& partition_;
  std::map<std::vector<NodeId>, Trial> trials_;
};

bool joins_siblings(const Pattern& pattern) {
  return pattern.components.size() > 1 &&
         std::ranges::all_of(pattern.components, [](const auto& ops) { return ops.size() == 1; });
}

}  // namespace

std::vector<Proposal> propose(const Subject& subject, const Registry& registry,
                              const FusionOptions& options) {
  std::vector<Proposal> proposals;
  std::set<std::vector<NodeId>> seen_in_general;
  for (const FusionClass& source : registry) {
    if (options.disabled.contains(source.id) || only_rewrites(source)) continue;
    std::set<std::vector<NodeId>> seen_here;
    auto& seen = source.is_general() ? seen_in_general : seen_here;
    for (const Pattern& pattern : source.patterns) {
      for (std::vector<NodeId>& nodes : find_matches(pattern, subject)) {
        if ((options.fuse || nodes.size() == 1) && seen.insert(nodes).second) {
          proposals.push_back({&source, std::move(nodes), joins_siblings(pattern),
                               std::ranges::count(pattern.is_given, true) != 0});
        }
      }
    }
  }
  return proposals;
}

void merge_groups(std::vector<Proposal>& proposals, const Subject& subject, const Limits& limits,
                  Partition& partition) {
  constexpr int kMostRounds = 8;
  Grouper grouper(subject, limits, partition);
  // What stood in a proposal's way may have joined one of its groups since, so each is tried again.
  for (int round = 0; round < 2; ++round) {
    for (Proposal& proposal : proposals) {
      if (!proposal.source->is_general()) grouper.try_to_merge(proposal);
    }
  }
  bool has_changed = true;
  for (int round = 0; has_changed && round < kMostRounds; ++round) {
    std::multimap<double, Proposal*, std::greater<>> by_saving;
    for (Proposal& proposal : proposals) {
      if (proposal.source->is_general()) by_saving.emplace(grouper.saving(proposal), &proposal);
    }
    has_changed = false;
    for (const auto& [saving, proposal] : by_saving) has_changed |= grouper.try_to_merge(*proposal);
  }
  grouper.share_launches_of_copies();
}

}  // namespace logos
