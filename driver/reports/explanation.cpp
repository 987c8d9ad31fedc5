#include "driver/reports/explanation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "driver/tuning/schedule_book.h"

namespace logos {
namespace {

/// The most launches that are looked at as one layer, or as one cycle of unlike layers.
constexpr int kLongestRun = 256;

void add_unfused_traffic(const Plan& fused, const Plan& unfused,
                         std::vector<LaunchReport>& launches) {
  std::map<NodeId, size_t> first_launch;
  for (size_t index = 0; index < fused.stages.size(); ++index) {
    for (const NodeId id : nodes_of(fused.stages[index])) {
      if (fused.graph[id].stands_for != kNone)
        first_launch.try_emplace(fused.graph[id].stands_for, index);
    }
  }
  for (const Stage& stage : unfused.stages) {
    // An op that a rule has replaced counts for the op that took its place, which comes after it.
    const NodeId own = unfused.graph[nodes_of(stage).back()].stands_for;
    const auto launch = first_launch.lower_bound(own);
    if (own == kNone || launch == first_launch.end()) continue;
    ++launches[launch->second].unfused.launches;
    launches[launch->second].unfused.bytes += bytes_moved(unfused, stage);
  }
}

std::vector<LaunchReport> report_launches(const Compiled& compiled) {
  const Plan& plan = compiled.plan;
  const std::vector<std::string> ids =
      compiled.origins.empty() ? kernel_ids(compiled) : compiled.default_ids;
  std::vector<LaunchReport> launches;
  for (size_t index = 0; index < plan.stages.size(); ++index) {
    const Stage& stage = plan.stages[index];
    const int kernel = compiled.module.launches[index].kernel;
    const std::vector<NodeId> nodes = nodes_of(stage);
    std::vector<std::string> ops;
    for (const NodeId id : nodes) ops.push_back(op_name(plan.graph[id]));
    launches.push_back({kernel, compiled.module.kernels[kernel].name, stage.classes, std::move(ops),
                        sentences_of(plan.graph, nodes), bytes_moved(plan, stage), stage.cost});
    launches.back().id = ids[index];
    launches.back().schedules = schedules_of(stage);
    if (!compiled.origins.empty()) launches.back().origin = compiled.origins[kernel];
  }
  return launches;
}

std::string locations_of(const std::vector<Span>& sentences) {
  std::vector<std::string> locations;
  for (const Span& sentence : sentences) locations.push_back(short_location(sentence));
  return fmt::format("{}", fmt::join(locations, ", "));
}

/// The run from `first` that covers the most launches, and of those the shortest.
LaunchRun longest_run(const std::vector<std::string>& keys, int first) {
  const int remaining = static_cast<int>(keys.size()) - first;
  LaunchRun best{first};
  for (int length = 1; length <= std::min(kLongestRun, remaining / 2); ++length) {
    int matched = length;
    while (matched < remaining && keys[first + matched] == keys[first + matched - length]) {
      ++matched;
    }
    if (matched >= 2 * length && matched > best.count) best = {first, length, matched};
  }
  return best;
}

std::vector<LaunchRun> fold(const std::vector<LaunchReport>& launches) {
  std::vector<std::string> keys;
  for (const LaunchReport& launch : launches) {
    keys.push_back(fmt::format("{} {} {} {}", launch.kernel, launch.bytes, launch.classes,
                               locations_of(launch.sentences)));
  }
  std::vector<LaunchRun> runs;
  for (int first = 0; first < std::ssize(keys); first += runs.back().count) {
    runs.push_back(longest_run(keys, first));
  }
  return runs;
}

/// Adds the report, or counts it once more if one with its key is there.
template <class Report>
void tally(std::vector<Report>& reports, std::map<std::string, size_t>& seen,
           const std::string& key, Report report) {
  const auto [place, is_new] = seen.try_emplace(key, reports.size());
  if (is_new) return reports.push_back(std::move(report));
  ++reports[place->second].times;
}

std::vector<DeclinedReport> report_declined(const Plan& plan) {
  std::vector<DeclinedReport> reports;
  std::map<std::string, size_t> seen;
  for (const Declined& declined : plan.declined) {
    const DeclinedReport report{declined.class_id, declined.reason,
                                sentences_of(plan.graph, declined.nodes)};
    tally(reports, seen, report.class_id + report.reason + locations_of(report.sentences), report);
  }
  return reports;
}

std::vector<CopyReport> report_copies(const Graph& graph) {
  std::vector<CopyReport> reports;
  std::map<std::string, size_t> seen;
  for (const Node& node : graph.nodes) {
    if (!node.is<op::Copy>()) continue;
    const std::string& name = graph[node.operands[0]].name;
    const DType stored = node.type.kind == Kind::Int ? DType::I64 : DType::F32;
    const CopyReport report{name.empty() ? "a tensor" : name, node.span,
                            bytes_of(stored, node.type.rows() * node.type.cols())};
    tally(reports, seen, report.tensor + short_location(node.span), report);
  }
  return reports;
}

std::vector<RoundingReport> report_roundings(const Graph& graph) {
  const std::vector<bool> is_constant = load_time_nodes(graph);
  std::vector<RoundingReport> reports;
  std::map<std::string, size_t> seen;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const DType format = format_of(graph, id);
    if (!node.is<op::Quantize, op::Input, op::State>() || node.type.kind == Kind::Int ||
        format == DType::F32) {
      continue;
    }
    const std::string& name = node.is_leaf() ? node.name : graph[node.operands[0]].name;
    // Each layer's state has a name of its own, and they are counted together.
    const std::string tensor = is_constant[id]        ? "a weight"
                               : node.is<op::State>() ? "state"
                               : name.empty()         ? "a value"
                                                      : name;
    tally(reports, seen, fmt::format("{} {} {}", tensor, name_of(format), location_of(node.span)),
          {tensor, format, node.span});
  }
  return reports;
}

MemoryReport report_memory(const Plan& plan) {
  MemoryReport memory;
  for (const Buffer& buffer : plan.buffers) {
    const int64_t bytes = buffer.layout.bytes();
    switch (buffer.role) {
      case Role::Input: memory.inputs += bytes; break;
      case Role::State: memory.state += bytes; break;
      case Role::Constant: memory.constants += bytes; break;
      case Role::Result: memory.results += bytes; break;
      case Role::Temporary: break;
    }
  }
  for (const int64_t bytes : plan.slot_bytes) memory.temporaries += bytes;
  return memory;
}

}  // namespace

Plan plan_with(const Compiler& compiler, const Graph& graph, const FusionOptions& fusion) {
  CompilerOptions options = compiler.options();
  options.fusion = fusion;
  options.schedules = nullptr;  // They are for the kernels of the plan that was asked for.
  return Compiler(std::move(options), compiler.registry()).compile(graph).plan;
}

Traffic traffic_of(const Plan& plan) {
  Traffic traffic{.launches = std::ssize(plan.stages)};
  for (const Stage& stage : plan.stages) traffic.bytes += bytes_moved(plan, stage);
  return traffic;
}

bool class_fires(const Plan& plan, const std::string& class_id) {
  return std::ranges::any_of(plan.stages, [&](const Stage& stage) {
    return std::ranges::find(stage.classes, class_id) != stage.classes.end();
  });
}

std::vector<Span> sentences_of(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<Span> sentences;
  std::set<std::pair<const Source*, int>> lines;
  for (const NodeId id : nodes) {
    for (const Span* span : {graph[id].span.caller.get(), &graph[id].span}) {
      if (span != nullptr && span->source && lines.emplace(span->source.get(), span->line).second)
        sentences.push_back(*span);
    }
  }
  return sentences;
}

std::string short_location(const Span& sentence) {
  if (!sentence.source) return "";
  const std::filesystem::path file = sentence.source->path;
  return fmt::format("{}:{}", file.filename().string(), sentence.line);
}

Explanation explain(const Compiler& compiler, const Graph& graph, const std::string& subject) {
  Explanation explanation{subject, compiler.options().target, compiler.compile(graph)};
  const Plan& plan = explanation.compiled.plan;
  const Plan unfused = plan_with(compiler, graph, {.fuse = false});

  explanation.launches = report_launches(explanation.compiled);
  add_unfused_traffic(plan, unfused, explanation.launches);
  explanation.runs = fold(explanation.launches);
  explanation.fused = traffic_of(plan);
  explanation.unfused = traffic_of(unfused);
  explanation.declined = report_declined(plan);
  explanation.copies = report_copies(plan.graph);
  explanation.roundings = report_roundings(plan.graph);
  explanation.memory = report_memory(plan);
  return explanation;
}

}  // namespace logos
