#include "fusion/planner.h"

#include <algorithm>
#include <map>

#include "fusion/buffers.h"
#include "fusion/legality.h"
#include "fusion/partition.h"
#include "fusion/reach.h"
#include "fusion/rewrites.h"
#include "fusion/schedule.h"
#include "fusion/versions.h"

namespace logos {
namespace {

/// A match: one class's permission for some nodes to share a stage.
struct Proposal {
  const FusionClass* source;
  std::vector<NodeId> nodes;
  std::string refusal{};
};

std::vector<Proposal> propose(const Subject& subject, const Registry& registry,
                              const FusionOptions& options) {
  std::vector<Proposal> proposals;
  for (const FusionClass& source : registry) {
    if (options.disabled.contains(source.id) || only_rewrites(source)) continue;
    std::set<std::vector<NodeId>> seen;
    for (const Pattern& pattern : source.patterns) {
      for (std::vector<NodeId>& nodes : find_matches(pattern, subject)) {
        if ((options.fuse || nodes.size() == 1) && seen.insert(nodes).second) {
          proposals.push_back({&source, std::move(nodes)});
        }
      }
    }
  }
  return proposals;
}

/// Merges the groups that each proposal touches, or notes in it why not.
void merge_groups(std::vector<Proposal>& proposals, const Subject& subject, const Limits& limits,
                  Partition& partition) {
  // Two large groups that cannot merge are touched by many proposals.
  std::map<std::vector<NodeId>, std::string> refused;
  const auto try_to_merge = [&](const std::vector<Partition::Place>& places) -> std::string {
    if (places.size() == 1) return "";
    const std::vector<NodeId> group = partition.members(places);
    if (const auto known = refused.find(group); known != refused.end()) return known->second;
    try {
      form_tasks(subject, group, limits);
    } catch (const Refusal& refusal) {
      return refused[group] = refusal.reason;
    }
    const std::optional<NodeId> between = partition.merge(places);
    return between ? mention(subject.graph[*between]) + " must run in between" : "";
  };
  // What stood in a proposal's way may have joined one of its groups since, so each is tried twice.
  for (int round = 0; round < 2; ++round) {
    for (Proposal& proposal : proposals) {
      proposal.refusal = try_to_merge(partition.places_of(proposal.nodes));
    }
  }
}

std::vector<Task> tasks_of(const Subject& subject, const std::vector<NodeId>& group,
                           const Limits& limits) {
  try {
    return form_tasks(subject, group, limits);
  } catch (const Refusal& refusal) {
    throw Error(Diagnostic{
        .code = "E0601", .span = subject.graph[group[0]].span, .headline = refusal.reason});
  }
}

/// The classes of the proposals that touch the stage, in the registry's order.
std::vector<std::string> classes_of(const Stage& stage,
                                    const std::vector<const Proposal*>& granted) {
  const std::vector<NodeId> nodes = nodes_of(stage);
  std::vector<std::string> classes;
  for (const Proposal* proposal : granted) {
    if (std::ranges::find_first_of(proposal->nodes, nodes) == proposal->nodes.end()) continue;
    if (classes.empty() || classes.back() != proposal->source->id)
      classes.push_back(proposal->source->id);
  }
  return classes;
}

/// Schedules the task with only the freedoms that its classes grant. One that it does not use is
/// taken off the list.
void schedule(const Graph& graph, Task& task, std::vector<const Proposal*>& granted,
              Limits limits) {
  const auto grants = [&](Grant grant) {
    return [&task, grant](const Proposal* each) {
      return each->source->grant == grant && each->nodes.back() == task.anchor;
    };
  };
  if (std::ranges::none_of(granted, grants(Grant::PackedHeads))) limits.packed_heads = 1;
  if (std::ranges::none_of(granted, grants(Grant::SplitKeys))) limits.max_key_splits = 1;
  task.schedule = choose_schedule(graph, task, limits);
  if (task.schedule.tiles_per_task == 1) std::erase_if(granted, grants(Grant::PackedHeads));
  if (task.schedule.key_splits == 1) std::erase_if(granted, grants(Grant::SplitKeys));
}

void add_stages(Plan& plan, std::vector<Task> tasks, std::vector<const Proposal*> granted,
                const Limits& limits) {
  std::vector<Task> merges;
  for (Task& task : tasks) {
    schedule(plan.graph, task, granted, limits);
    if (std::optional<Task> merge = split_off_merge(plan.graph, task, limits))
      merges.push_back(std::move(*merge));
  }
  for (std::vector<Task>* list : {&tasks, &merges}) {
    if (list->empty()) continue;
    Stage& stage = plan.stages.emplace_back(Stage{std::move(*list), {}});
    stage.classes = classes_of(stage, granted);
  }
}

}  // namespace

Plan make_plan(const Graph& graph, const Registry& registry, const Limits& limits,
               const FusionOptions& options) {
  Plan plan;
  plan.source = graph;
  plan.graph = protect_versions(graph);
  const std::vector<Rewritten> rewritten = apply_rewrites(plan.graph, registry, limits, options);
  const Subject subject = make_subject(plan.graph);

  Partition partition(subject);
  std::vector<Proposal> proposals = propose(subject, registry, options);
  for (const auto& [source, node] : rewritten) proposals.push_back({source, {node}});
  merge_groups(proposals, subject, limits, partition);

  std::map<Partition::Place, std::vector<const Proposal*>> granted;
  for (const Proposal& proposal : proposals) {
    if (const auto places = partition.places_of(proposal.nodes); places.size() == 1) {
      granted[places[0]].push_back(&proposal);
    } else {
      plan.declined.push_back({proposal.source->id, proposal.nodes, proposal.refusal});
    }
  }
  for (const auto& [place, group] : partition.groups()) {
    add_stages(plan, tasks_of(subject, group, limits), granted[place], limits);
  }

  assign_buffers(plan, limits);
  return plan;
}

}  // namespace logos
