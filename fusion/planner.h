// From a graph to a plan.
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

  /// If set, it gives each task's schedule in place of the default, and must answer for `fault_in`.
  /// It is asked in the plan's order, with the limits that the task's classes leave.
  std::function<Schedule(const Graph&, const Task&, const Limits&)> choose{};
};

/// Throws an Error that marks the sentence if an op cannot run within the limits even alone.
Plan make_plan(const Graph& graph, const Registry& registry, const Limits& limits,
               const FusionOptions& options);

}  // namespace logos
