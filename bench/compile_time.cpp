// How long logosc takes to compile and run each exemplar, and how planning grows with depth.
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "driver/compiler.h"
#include "driver/stopwatch.h"
#include "runtime/process.h"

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

/// `verify` rather than `run`, since it makes up row numbers that exist.
void time_exemplars(const Registry& registry) {
  std::vector<std::pair<double, std::string>> times;
  for (const FusionClass& fusion_class : registry) {
    for (const std::string& entry : fusion_class.exemplars) {
      const double time = least_milliseconds([&] {
        const ProcessResult result =
            run_process({LOGOS_PROGRAM, "verify", fusion_class.file, "--entry", entry});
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
  const auto time_layers = [&](const std::string& layers) {
    const Graph graph = trace_program(*program, {.settings = {{"layers", layers}}}).graph;
    return std::pair(
        least_milliseconds([&] { make_plan(graph, *compiler.registry(), limits, {}); }),
        least_milliseconds([&] { compiler.compile(graph); }));
  };
  const auto shallow = time_layers("64");
  const auto deep = time_layers("640");
  const auto report = [](const char* work, double few, double many) {
    fmt::print("{}: 64 layers {:.0f} ms, 640 layers {:.0f} ms, {:.1f} times\n", work, few, many,
               many / few);
  };
  report("graph to plan", shallow.first, deep.first);
  report("graph to tile programs", shallow.second, deep.second);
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
