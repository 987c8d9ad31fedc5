// How long logosc takes to compile and run each exemplar, and how planning grows with depth.
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "driver/compiler.h"
#include "driver/reports/stopwatch.h"
#include "runtime/system/process.h"

namespace logos {
namespace {

constexpr int kRepeats = 3;
constexpr size_t kSlowestShown = 3;

double least_milliseconds(const std::function<void()>& work) {
  double least = std::numeric_limits<double>::infinity();
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    const Stopwatch stopwatch;
    work();
    least = std::min(least, 1000 * stopwatch.seconds());
  }
  return least;
}

/// With no inputs given, row numbers would be 0. `verify` makes some up, and also runs the
/// reference.
const char* command_for(const Graph& exemplar) {
  const auto is_int_input = [](const Node& node) {
    return node.is<op::Input>() && node.type.kind == Kind::Int;
  };
  return std::ranges::any_of(exemplar.nodes, is_int_input) ? "verify" : "run";
}

void time_exemplars(const Registry& registry) {
  std::vector<std::pair<double, std::string>> times;
  for (const FusionClass& fusion_class : registry) {
    const auto program = parse_file(fusion_class.file, stdlib_folder());
    for (const std::string& entry : fusion_class.exemplars) {
      const char* command = command_for(trace_program(*program, {.entry = entry}).graph);
      const double time = least_milliseconds([&] {
        const ProcessResult result = run_process(
            {LOGOS_PROGRAM, command, fusion_class.file, "--entry", entry, "--no-kernel-cache"});
        if (result.status != 0) throw Error(result.errors);
      });
      times.emplace_back(time, fusion_class.id + " " + entry);
    }
  }
  std::ranges::sort(times, std::greater{});
  fmt::print("{} exemplars, each in a process of its own: the median takes {:.0f} ms\n",
             times.size(), times[times.size() / 2].first);
  times.resize(kSlowestShown);
  for (const auto& [time, name] : times) fmt::print("  {:.0f} ms  {}\n", time, name);
}

void time_depth(const Compiler& compiler) {
  const auto program = parse_file(LOGOS_DEEP_MODEL, stdlib_folder());
  const Limits limits = find_target("cpu").limits({});
  const auto graph_of = [&](const std::string& layers) {
    return trace_program(*program, {.settings = {{"layers", layers}}}).graph;
  };
  const Graph shallow = graph_of("64");
  const Graph deep = graph_of("640");
  // The shallow one is repeated, so that both timings are long enough to meet the same noise.
  const auto report = [&](const char* name, const std::function<void(const Graph&)>& work) {
    constexpr int kTimes = 10;
    const double few = least_milliseconds([&] {
                         for (int time = 0; time < kTimes; ++time) work(shallow);
                       }) /
                       kTimes;
    const double many = least_milliseconds([&] { work(deep); });
    fmt::print("{}: 64 layers {:.0f} ms, 640 layers {:.0f} ms, {:.1f} times\n", name, few, many,
               many / few);
  };
  report("graph to plan",
         [&](const Graph& graph) { make_plan(graph, *compiler.registry(), limits, {}); });
  report("graph to tile programs", [&](const Graph& graph) { compiler.compile(graph); });
}

}  // namespace
}  // namespace logos

int main() try {
  const logos::Compiler compiler({});
  logos::time_depth(compiler);
  logos::time_exemplars(*compiler.registry());
} catch (const logos::Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
