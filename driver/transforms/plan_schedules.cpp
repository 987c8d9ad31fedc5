#include "driver/transforms/plan_schedules.h"

#include <fmt/format.h>

#include <algorithm>

namespace logos {
namespace {

const FusionClass* granting(Grant grant, const CompilerOptions& options, const Registry& registry) {
  const auto found = std::ranges::find_if(registry, [&](const FusionClass& each) {
    return each.grant == grant && !options.fusion.disabled.contains(each.id);
  });
  return found == registry.end() ? nullptr : &*found;
}

/// The states from which a stage's attention takes its keys and values.
std::set<BufferId> caches_of(const Plan& plan, const Stage& stage) {
  std::set<BufferId> caches;
  for (const Task& task : stage.tasks) {
    if (task.skeleton != Skeleton::Attend || task.phase == Phase::Merge) continue;
    for (const size_t place : {1, 2}) {
      const NodeId table = source_of_items(plan.graph, plan.graph[task.anchor].operands[place]);
      const BufferId buffer = plan.buffer_of[table];
      if (buffer != kNone && plan.buffers[buffer].role == Role::State) caches.insert(buffer);
    }
  }
  return caches;
}

}  // namespace

std::string_view why_declined(const Target& target, Grant grant) {
  switch (grant) {
    case Grant::Graph: return target.declines.graph;
    case Grant::Megakernel: return target.declines.megakernel;
    case Grant::HostCache: return target.declines.host_cache;
    case Grant::PackedHeads: return target.declines.packed_heads;
    case Grant::SplitKeys: return target.declines.split_keys;
    default: return "";
  }
}

void ask_for(Grant grant, TargetOptions& options) {
  if (grant == Grant::Graph) options.launching = Launching::Graph;
  if (grant == Grant::Megakernel) options.launching = Launching::Megakernel;
  if (grant == Grant::HostCache) options.cache_in_host = true;
}

void check_schedules(const CompilerOptions& options, const Registry& registry) {
  const auto check = [&](Grant grant, std::string_view option) {
    const std::string_view reason = options.target == "reference"
                                        ? "it has no kernels"
                                        : why_declined(find_target(options.target), grant);
    if (!reason.empty()) {
      throw Error(fmt::format("{} is not for {}: {}", option, options.target, reason));
    }
    if (granting(grant, options, registry) == nullptr) {
      throw Error(fmt::format("{} needs a class that is switched off or missing", option));
    }
  };
  const TargetOptions& asked = options.target_options;
  if (asked.launching == Launching::Megakernel) check(Grant::Megakernel, "--launch megakernel");
  if (asked.cache_in_host) check(Grant::HostCache, "--cache-in host");
}

void apply_schedules(Compiled& compiled, const CompilerOptions& options, const Registry& registry) {
  const auto permitting = [&](Grant grant) {
    const bool is_declined = !why_declined(find_target(options.target), grant).empty();
    return is_declined ? nullptr : granting(grant, options, registry);
  };
  const TargetOptions& asked = options.target_options;
  std::vector<Stage>& stages = compiled.plan.stages;

  const FusionClass* launches =
      permitting(asked.launching == Launching::Graph ? Grant::Graph : Grant::Megakernel);
  if (asked.launching != Launching::Plain && launches != nullptr && stages.size() > 1) {
    compiled.launching = asked.launching;
    for (Stage& stage : stages) stage.classes.push_back(launches->id);
  }

  const FusionClass* in_host = permitting(Grant::HostCache);
  if (!asked.cache_in_host || in_host == nullptr) return;
  for (Stage& stage : stages) {
    std::set<BufferId> caches = caches_of(compiled.plan, stage);
    if (!caches.empty()) stage.classes.push_back(in_host->id);
    compiled.in_host.merge(caches);
  }
}

}  // namespace logos
