// Plans for small programs, under limits that belong to no target.
#pragma once

#include <algorithm>
#include <string>

#include "fusion/planner.h"

namespace logos {

inline const std::filesystem::path kStdlib = LOGOS_SOURCE_DIR "/stdlib";
inline const std::filesystem::path kShippedClasses = LOGOS_SOURCE_DIR "/fusion/classes";

inline Registry registry_of(const std::vector<std::filesystem::path>& folders) {
  return load_registry(folders, kStdlib);
}

inline Plan plan_of(const Graph& graph, const Registry& registry) {
  const TileShape tile{.rows = 8, .cols = 16, .depth = 16};
  const Limits limits{.workers = 4,
                      .row_tile = tile,
                      .vector_product = tile,
                      .block_product = tile,
                      .attention = tile};
  Plan plan = make_plan(graph, registry, limits, {});
  verify(plan);
  return plan;
}

inline Plan plan_of(const std::string& text, const Registry& registry) {
  return plan_of(trace_program(*parse_text(text, "test.lg", kStdlib), {}).graph, registry);
}

inline int64_t stages_with(const Plan& plan, const std::string& id) {
  return std::ranges::count_if(
      plan.stages, [&](const Stage& stage) { return std::ranges::count(stage.classes, id) != 0; });
}

}  // namespace logos
