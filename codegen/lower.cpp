#include "codegen/lower.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "codegen/skeletons/skeletons.h"

namespace logos {
namespace {

constexpr size_t kOpsInName = 4;

tile::Part lower_task(const Plan& plan, const Task& task, const Limits& limits,
                      tile::Signature& signature) {
  tile::TaskWriter writer(plan, task, limits, signature);
  switch (task.skeleton) {
    case Skeleton::Row: write_tiles(writer); break;
    case Skeleton::Contract: write_contract(writer); break;
    case Skeleton::Attend: write_attend(writer); break;
    case Skeleton::Scan: write_scan(writer); break;
    case Skeleton::Select: write_select(writer); break;
  }
  return std::move(writer).finish();
}

void append_new(std::vector<std::string>& list, std::string item) {
  if (std::ranges::count(list, item) == 0) list.push_back(std::move(item));
}

void describe(tile::Kernel& kernel, const Graph& graph, const Stage& stage, size_t number) {
  std::vector<std::string> ops;
  for (const NodeId id : nodes_of(stage)) {
    const Span& span = graph[id].span;
    if (ops.size() < kOpsInName) append_new(ops, op_name(graph[id]));
    if (!span.source) continue;
    append_new(
        kernel.sentences,
        fmt::format("{}:{}: {}", std::filesystem::path(span.source->path).filename().string(),
                    span.line, sentence_at(span)));
  }
  if (stage.tasks[0].phase == Phase::Merge) ops.emplace_back("merge");
  kernel.name = fmt::format("{}_{}", fmt::join(ops, "_"), number);
  kernel.classes = stage.classes;
}

/// A GPU's grid, and Spyre's kernels, number a launch's tasks in 32 bits.
void check_tasks(const tile::Kernel& kernel, const tile::Launch& launch,
                 std::span<const int64_t> largest_scalars) {
  int64_t tasks = 0;
  for (const tile::Part& part : kernel.parts) {
    tasks += launch.arguments[part.grid_rows].value(largest_scalars) *
             launch.arguments[part.grid_cols].value(largest_scalars);
  }
  if (tasks <= INT32_MAX) return;
  throw Error(fmt::format("kernel {} has up to {} tasks, and a launch holds at most {}\n  {}",
                          kernel.name, tasks, INT32_MAX, fmt::join(kernel.sentences, "\n  ")));
}

}  // namespace

tile::Module lower(const Plan& plan, const Limits& limits) {
  tile::Module module;
  std::unordered_map<std::string, int> known;
  for (const Stage& stage : plan.stages) {
    tile::Kernel kernel;
    tile::Launch& launch = module.launches.emplace_back();
    tile::Signature signature(plan, stage, kernel, launch);
    for (const Task& task : stage.tasks)
      kernel.parts.push_back(lower_task(plan, task, limits, signature));

    const auto [entry, is_new] = known.try_emplace(structural_key(kernel), module.kernels.size());
    launch.kernel = entry->second;
    if (!is_new) continue;
    describe(kernel, plan.graph, stage, module.kernels.size());
    module.kernels.push_back(std::move(kernel));
  }

  std::vector<int64_t> largest_scalars;
  largest_scalars.reserve(plan.graph.scalars.size());
  for (const Scalar& scalar : plan.graph.scalars) largest_scalars.push_back(scalar.max);
  for (const tile::Launch& launch : module.launches) {
    check_tasks(module.kernels[launch.kernel], launch, largest_scalars);
  }
  return module;
}

}  // namespace logos
