#include "fusion/planner.h"

#include <algorithm>
#include <map>

#include "fusion/buffers.h"
#include "fusion/cost.h"
#include "fusion/grouping.h"
#include "fusion/legality.h"
#include "fusion/ordering.h"
#include "fusion/partials.h"
#include "fusion/partition.h"
#include "fusion/reach.h"
#include "fusion/rewrites.h"
#include "fusion/schedule/schedule.h"

namespace logos {
namespace {

std::vector<Task> tasks_of(const Subject& subject, const std::vector<NodeId>& group,
                           const Limits& limits) {
  try {
    return form_tasks(subject, group, limits);
  } catch (const Refusal& refusal) {
    throw Error(Diagnostic{
        .code = "E0601", .span = subject.graph[group[0]].span, .headline = refusal.reason});
  }
}

/// Whether a more specific class describes the same nodes. For example, two of three siblings are
/// not listed as a pair, and a bias's addition is not listed as a residual's too.
bool has_a_better_name(const Proposal& part, const std::vector<const Proposal*>& granted) {
  return std::ranges::any_of(granted, [&](const Proposal* other) {
    if (other->source == part.source) return false;
    if (other->nodes == part.nodes)
      return other->has_bias && !part.has_acted && other->source->priority == part.source->priority;
    return part.joins_siblings && other->joins_siblings &&
           std::ranges::includes(other->nodes, part.nodes);
  });
}

/// Lists the classes of the proposals that touch the stage, starting with those that merged it.
std::vector<std::string> classes_of(const Stage& stage, std::vector<const Proposal*> granted) {
  const std::vector<NodeId> nodes = nodes_of(stage);
  std::ranges::stable_partition(granted, &Proposal::has_acted);
  std::vector<std::string> classes;
  for (const Proposal* proposal : granted) {
    if (std::ranges::find_first_of(proposal->nodes, nodes) == proposal->nodes.end() ||
        (proposal->source->is_general() && !proposal->has_acted) ||
        has_a_better_name(*proposal, granted))
      continue;
    if (std::ranges::count(classes, proposal->source->id) == 0)
      classes.push_back(proposal->source->id);
  }
  return classes;
}

/// Schedules the task, packing heads or splitting keys only if a class grants it. A grant that the
/// schedule does not use is removed from `granted`.
void schedule(const Graph& graph, Task& task, std::vector<const Proposal*>& granted, Limits limits,
              const FusionOptions& options) {
  const auto grants = [&](Grant grant) {
    return [&task, grant](const Proposal* each) {
      return each->source->grant == grant && each->nodes.back() == task.anchor;
    };
  };
  if (std::ranges::none_of(granted, grants(Grant::PackedHeads))) limits.packed_heads = 1;
  if (std::ranges::none_of(granted, grants(Grant::SplitKeys))) limits.max_key_splits = 1;
  task.schedule =
      options.choose ? options.choose(graph, task, limits) : default_schedule(graph, task, limits);
  if (task.schedule.tiles_per_task == 1) std::erase_if(granted, grants(Grant::PackedHeads));
  if (task.schedule.key_splits == 1) std::erase_if(granted, grants(Grant::SplitKeys));
}

void add_stages(Plan& plan, std::vector<Task> tasks, std::vector<const Proposal*> granted,
                const Limits& limits, const FusionOptions& options) {
  std::vector<Task> merges;
  for (Task& task : tasks) {
    schedule(plan.graph, task, granted, limits, options);
    if (std::optional<Task> merge = split_off_merge(plan.graph, task, limits))
      merges.push_back(std::move(*merge));
  }
  for (std::vector<Task>* list : {&tasks, &merges}) {
    if (list->empty()) continue;
    Stage& stage = plan.stages.emplace_back(Stage{std::move(*list), {}});
    stage.classes = classes_of(stage, granted);
    stage.cost = cost_of(plan.graph, stage.tasks, limits);
  }
}

}  // namespace

Plan make_plan(const Graph& graph, const Registry& registry, const Limits& limits,
               const FusionOptions& options) {
  Plan plan;
  plan.source = graph;
  plan.graph = graph;
  for (NodeId id = 0; id < graph.size(); ++id) plan.graph.nodes[id].stands_for = id;
  const std::vector<Rewritten> rewritten = apply_rewrites(plan.graph, registry, limits, options);
  const Subject subject = make_subject(plan.graph);

  Partition partition(subject);
  std::vector<Proposal> proposals = propose(subject, registry, options);
  for (const auto& [source, node] : rewritten)
    proposals.push_back({.source = source, .nodes = {node}, .has_acted = true});
  merge_groups(proposals, subject, limits, partition);

  std::map<Partition::Place, std::vector<const Proposal*>> granted;
  for (const Proposal& proposal : proposals) {
    if (const auto places = partition.places_of(proposal.nodes); places.size() == 1) {
      granted[places[0]].push_back(&proposal);
    } else if (!proposal.source->is_general() || proposal.is_too_costly) {
      plan.declined.push_back({proposal.source->id, proposal.nodes, proposal.refusal});
    }
  }
  for (const Partition::Place place : running_order(subject, partition)) {
    const std::vector<NodeId>& group = partition.groups().at(place);
    add_stages(plan, tasks_of(subject, group, limits), granted[place], limits, options);
  }

  assign_buffers(plan, limits);
  return plan;
}

}  // namespace logos
