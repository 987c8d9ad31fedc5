// The planner, which turns a graph into a plan. docs/architecture.md lists its steps.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "fusion/registry.h"
#include "ir/limits.h"
#include "ir/plan.h"

namespace logos {

struct FusionOptions {
  bool fuse = true;  ///< If not, each op is a stage of its own.
  std::set<std::string> disabled{};

  /// If set, this chooses each task's schedule in place of the default. It must return one in which
  /// `fault_in` finds no fault. It is called in the plan's order, with the limits that the task's
  /// classes allow.
  std::function<Schedule(const Graph&, const Task&, const Limits&)> choose{};
};

/// Throws an Error that marks the sentence if an op cannot run within the limits even alone.
Plan make_plan(const Graph& graph, const Registry& registry, const Limits& limits,
               const FusionOptions& options);

}  // namespace logos
