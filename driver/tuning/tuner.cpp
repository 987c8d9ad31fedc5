// A kernel is timed where it stands in its graph, not in a loop of its own: there its weights would
// come from the cache, and its inputs would have to be invented.
#include "driver/tuning/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "driver/reports/difference.h"
#include "driver/reports/seeded_step.h"
#include "driver/reports/stopwatch.h"
#include "driver/reports/wording.h"
#include "driver/tracing.h"
#include "fusion/schedule/schedule.h"
#include "ir/narrow_inputs.h"

namespace logos {
namespace {

using Outcome = KernelTuning::Outcome;

/// A winner's median must be this much better, and it must win all but a fifth of the turns.
constexpr double kLeastSpeedup = 1.03;
constexpr size_t kTurnsPerLoss = 5;

/// A race of quick kernels goes on past the fewest turns, for so many seconds.
constexpr size_t kFewestTurns = 5;
constexpr size_t kMostTurns = 40;
constexpr double kRaceSeconds = 0.25;

/// A timed run stops after about this long, once the kernel has run. A prompt's first layers say as
/// much as all of them.
constexpr double kRunSeconds = 0.1;

constexpr int kProfileRuns = 3;
constexpr int64_t kProgressSteps = 1000;

/// The position of the token that is timed, and a count of tokens that no tile divides.
constexpr int64_t kTimedPosition = 256;
constexpr int64_t kRaggedTokens = 13;

/// As `verify` allows. Sums in another order may also fall on the other side of a rounding.
double tolerance_for(DType format) {
  constexpr double kFloat32 = 1e-4;
  if (format == DType::F32 || format == DType::I64) return kFloat32;
  return kFloat32 + (format == DType::F16 ? 0x1p-10 : 0x1p-7 + 0x1p-10);
}

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Each of these unwinds what it interrupts.
struct RunIsOver {};
struct BudgetIsSpent {};
struct NeedsOtherWeights {};

/// A task as the planner offers it for scheduling.
struct Site {
  Task task;
  Limits limits;
};

struct Prepared {
  std::unique_ptr<Executable> executable;
  std::vector<std::string> ids;  ///< By launch. A merge counts for the launch that it finishes.
  std::vector<size_t> ends;      ///< For each launch that is no merge, its merge, or else itself.
};

/// A workload under its default schedules.
struct Baseline {
  const Workload* workload;
  Plan plan{};
  Prepared prepared{};
};

struct Search {
  KernelTuning result;
  const Baseline* baseline;
  std::vector<Site> sites;

  /// Among the launches that are no merge: its first, and the last that a timed run reaches.
  size_t first = 0;
  size_t last = 0;
};

std::vector<Layout> constant_layouts(const Plan& plan) {
  std::vector<Layout> layouts;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.role == Role::Constant) layouts.push_back(buffer.layout);
  }
  return layouts;
}

/// Tasks with one schedule, such as the keys' and the values', change together.
std::vector<Schedules> candidates_near(const Schedules& from, const Search& search) {
  const Graph& graph = search.baseline->plan.graph;
  std::vector<Schedules> candidates;
  for (size_t lead = 0; lead < from.size(); ++lead) {
    const Site& site = search.sites[lead];
    for (const Schedule& near : schedules_near(from[lead], graph, site.task, site.limits)) {
      Schedules& candidate = candidates.emplace_back(from);
      for (size_t task = 0; task < from.size(); ++task) {
        const Site& other = search.sites[task];
        if (from[task] == from[lead] && !fault_in(near, graph, other.task, other.limits))
          candidate[task] = near;
      }
    }
  }
  return candidates;
}

/// Once a task takes all the tiles of a row, asking for more changes nothing.
bool has_spare_tiles(const Schedules& candidate, const Search& search) {
  for (size_t index = 0; index < candidate.size(); ++index) {
    const Task& task = search.sites[index].task;
    const Schedule& schedule = candidate[index];
    const int64_t tiles =
        task.heads * ceil_div(task.domain.cols() / task.heads, schedule.tile_cols);
    if (schedule.tiles_per_task >= 2 * tiles &&
        schedule.tiles_per_task > search.result.usual[index].tiles_per_task) {
      return true;
    }
  }
  return false;
}

class Tuner {
 public:
  Tuner(const Compiler& compiler, const TuneOptions& options)
      : options_(options),
        book_(std::make_shared<ScheduleBook>(compiler.options().target, TunedKernels{}, nullptr)),
        compiler_(own_options(compiler.options()), compiler.registry()) {
    compiler_.on_loading = compiler.on_loading;
    engine_ = compiler_.make_engine();
  }

  std::vector<KernelTuning> run(const std::vector<Workload>& workloads) {
    std::vector<Baseline> baselines;
    baselines.reserve(workloads.size());
    std::vector<Search> searches;
    for (const Workload& workload : workloads) load(baselines.emplace_back(&workload), searches);

    start_ = now();
    for (const Baseline& baseline : baselines) profile(baseline, searches);
    std::ranges::stable_sort(searches, std::greater{},
                             [](const Search& search) { return search.result.share; });

    std::vector<KernelTuning> results;
    for (Search& search : searches) {
      share_done_ = static_cast<double>(results.size()) / static_cast<double>(searches.size());
      climb(search);
      const Outcome outcome = results.emplace_back(search.result).outcome;
      if (options_.on_tuned && (outcome == Outcome::Faster || outcome == Outcome::DefaultIsBest))
        options_.on_tuned(search.result);
    }
    if (options_.on_progress) options_.on_progress(kProgressSteps, kProgressSteps);
    return results;
  }

 private:
  CompilerOptions own_options(CompilerOptions options) {
    options.schedules = book_;
    options.target_options.launching = Launching::Plain;  // Launches are timed one by one.
    options.target_options.kernel_cache.clear();          // Most candidates never run again.
    options.fusion.choose = [this](const Graph& graph, const Task& task, const Limits& limits) {
      if (sites_ != nullptr) sites_->push_back({task, limits});
      return default_schedule(graph, task, limits);
    };
    return options;
  }

  double now() const { return options_.clock ? options_.clock() : stopwatch_.seconds(); }

  double share_spent() const { return (now() - start_) / options_.budget; }

  void show_progress() const {
    if (!options_.on_progress) return;
    const double steps = std::max(share_spent(), share_done_) * kProgressSteps;
    options_.on_progress(static_cast<int64_t>(std::min<double>(steps, kProgressSteps - 1)),
                         kProgressSteps);
  }

  void check_budget() const {
    show_progress();
    if (share_spent() >= 1) throw BudgetIsSpent{};
  }

  Prepared prepare(const Graph& graph, const std::function<void(const Compiled&)>& inspect) {
    Prepared prepared;
    compiler_.on_compiled = [&](const Compiled& compiled) {
      prepared.ids = compiled.origins.empty() ? kernel_ids(compiled) : compiled.default_ids;
      for (size_t launch = 0; launch < prepared.ids.size(); ++launch) {
        if (is_merge(compiled.plan.stages[launch])) {
          prepared.ids[launch] = prepared.ids[launch - 1];
          prepared.ends.pop_back();
        }
        prepared.ends.push_back(launch);
      }
      inspect(compiled);
    };
    prepared.executable = engine_->prepare(graph);
    return prepared;
  }

  /// Adds a search for each kernel that no earlier workload has.
  void load(Baseline& baseline, std::vector<Search>& searches) {
    std::vector<Site> sites;
    tile::Module module;
    sites_ = &sites;
    baseline.prepared = prepare(baseline.workload->graph, [&](const Compiled& compiled) {
      baseline.plan = compiled.plan;
      module = compiled.module;
    });
    sites_ = nullptr;

    // A target that tightens its limits has planned several times, and the last is what counts.
    auto site = sites.end();
    for (const Stage& stage : baseline.plan.stages)
      site -= is_merge(stage) ? 0 : std::ssize(stage.tasks);
    size_t place = 0;
    for (size_t launch = 0; launch < baseline.plan.stages.size(); ++launch) {
      const Stage& stage = baseline.plan.stages[launch];
      if (is_merge(stage)) continue;
      const auto end = site + std::ssize(stage.tasks);
      if (const std::string& id = baseline.prepared.ids[launch]; known_.insert(id).second) {
        const KernelTuning result{.workload = baseline.workload->name,
                                  .name = module.kernels[module.launches[launch].kernel].name,
                                  .id = id,
                                  .usual = schedules_of(stage),
                                  .best = schedules_of(stage)};
        searches.push_back({result, &baseline, {site, end}, place, place});
      }
      site = end;
      ++place;
    }
  }

  /// Runs the graph as far as launch `last`.
  void observe(const Prepared& prepared, const Bindings& bindings, size_t last,
               const Observer& observer) {
    compiler_.observer = [&](const FinishedStage& done) {
      observer(done);
      if (std::cmp_equal(done.stage, last)) throw RunIsOver{};
    };
    try {
      prepared.executable->run(bindings);
    } catch (const RunIsOver&) {
      compiler_.observer = nullptr;
    }
  }

  double seconds_of(const FinishedStage& done) const {
    return options_.seconds_of ? options_.seconds_of(done) : done.seconds;
  }

  /// Gives the baseline's searches their shares, and the length of their runs.
  void profile(const Baseline& baseline, std::vector<Search>& searches) {
    const Prepared& prepared = baseline.prepared;
    if (prepared.ids.empty()) return;
    std::vector<double> seconds(prepared.ids.size(), HUGE_VAL);
    for (int run = 0; run < kProfileRuns && (run == 0 || share_spent() < 0.1); ++run) {
      observe(prepared, baseline.workload->runs.front(), seconds.size() - 1,
              [&](const FinishedStage& done) {
                seconds[done.stage] = std::min(seconds[done.stage], seconds_of(done));
                show_progress();
              });
    }
    std::vector<double> elapsed(seconds.size());
    std::partial_sum(seconds.begin(), seconds.end(), elapsed.begin());

    for (Search& search : searches) {
      if (search.baseline != &baseline) continue;
      const auto is_own = [&](size_t launch) { return prepared.ids[launch] == search.result.id; };
      for (size_t launch = 0; launch < seconds.size(); ++launch) {
        if (is_own(launch) && elapsed.back() > 0)
          search.result.share += seconds[launch] / elapsed.back();
      }
      for (size_t place = search.first; place < prepared.ends.size(); ++place) {
        const size_t launch = prepared.ends[place];
        if (is_own(launch) && elapsed[launch] <= kRunSeconds) search.last = place;
      }
    }
  }

  double time(const Prepared& prepared, const Search& search) {
    check_budget();
    double seconds = 0;
    observe(prepared, search.baseline->workload->runs.front(), prepared.ends[search.last],
            [&](const FinishedStage& done) {
              if (prepared.ids[done.stage] == search.result.id) seconds += seconds_of(done);
            });
    return seconds;
  }

  /// The challenger's speedup, if it is clearly faster. They take turns, and swap places after
  /// each, so that a machine whose speed drifts favours neither.
  std::optional<double> race(const Prepared& challenger, const Prepared& holder,
                             const Search& search) {
    std::vector<double> challengers;
    std::vector<double> holders;
    size_t losses = 0;
    const double start = now();
    for (size_t turn = 0;
         turn < kFewestTurns || (turn < kMostTurns && now() - start < kRaceSeconds); ++turn) {
      if (turn % 2 == 1) holders.push_back(time(holder, search));
      challengers.push_back(time(challenger, search));
      if (turn % 2 == 0) holders.push_back(time(holder, search));
      losses += challengers.back() >= holders.back() ? 1 : 0;
      if (losses >= 2 && 2 * losses > turn + 1) return std::nullopt;
    }
    const double speedup = median_of(holders) / median_of(challengers);
    if (speedup >= kLeastSpeedup && losses * kTurnsPerLoss <= holders.size()) return speedup;
    return std::nullopt;
  }

  /// What the kernel's first launch stores in each of the workload's runs, from state of zeros.
  std::vector<std::pair<Tensor, DType>> values_of(const Prepared& prepared, const Search& search) {
    const Baseline& baseline = *search.baseline;
    if (!baseline.workload->graph.updates.empty()) engine_->reset_state();
    const size_t begin = search.first == 0 ? 0 : prepared.ends[search.first - 1] + 1;
    const size_t end = prepared.ends[search.first];

    std::vector<std::pair<Tensor, DType>> values;
    for (const Bindings& bindings : baseline.workload->runs) {
      // A joined tensor is whole only after the last launch that stores a part of it.
      std::map<NodeId, Tensor> stored;
      size_t last = end;
      for (size_t place = search.first; place < prepared.ends.size(); ++place) {
        for (const Task& task : baseline.plan.stages[baseline.prepared.ends[place]].tasks) {
          for (const NodeId id : stores_of(baseline.plan.graph, task)) {
            if (place == search.first) stored[id];
            if (stored.contains(id)) last = prepared.ends[place];
          }
        }
      }
      observe(prepared, bindings, last, [&](const FinishedStage& done) {
        for (const Task& task : done.plan.stages[done.stage].tasks) {
          for (const NodeId id : stores_of(done.plan.graph, task)) {
            const bool is_own =
                std::cmp_greater_equal(done.stage, begin) && std::cmp_less_equal(done.stage, end);
            if (!is_own && !stored.contains(id)) continue;
            stored[id] = options_.value_of ? options_.value_of(done, id) : done.read(id);
          }
        }
      });
      for (auto& [id, value] : stored)
        values.emplace_back(std::move(value), format_of(baseline.plan.graph, id));
    }
    return values;
  }

  bool agrees(const Prepared& candidate, const Search& search) {
    const auto is_near = [](const auto& found, const auto& expected) {
      if (found.first.shape() != expected.first.shape()) return false;
      const DType wide = expected.second == DType::I64 ? DType::I64 : DType::F32;
      return difference(found.first.converted(wide), expected.first.converted(wide)).error <=
             tolerance_for(expected.second);
    };
    return std::ranges::equal(values_of(candidate, search),
                              values_of(search.baseline->prepared, search), is_near);
  }

  /// Nothing if the target cannot hold the kernel, or if its tiles would not fit the packed
  /// weights: those are shared with other graphs, which would then need a second copy.
  std::optional<Prepared> prepare_candidate(const Schedules& schedules, const Search& search) {
    book_->replace_tuned({{search.result.id, {search.result.name, schedules}}});
    try {
      return prepare(search.baseline->workload->graph, [&](const Compiled& compiled) {
        if (compiled.origins.empty() ||
            constant_layouts(compiled.plan) != constant_layouts(search.baseline->plan)) {
          throw NeedsOtherWeights{};
        }
      });
    } catch (const NeedsOtherWeights&) {
      return std::nullopt;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// Moves to the first neighbour that is faster, until none is.
  void climb(Search& search) {
    KernelTuning& result = search.result;
    const Prepared& usual = search.baseline->prepared;
    std::optional<Prepared> best;
    std::set<std::string> seen{spell(result.usual)};
    const auto improves = [&](const Schedules& schedules) {
      if (!seen.insert(spell(schedules)).second || has_spare_tiles(schedules, search)) return false;
      check_budget();
      std::optional<Prepared> candidate = prepare_candidate(schedules, search);
      if (!candidate) return false;
      time(*candidate, search);  // Its memory is touched for the first time.
      const bool wins = race(*candidate, best ? *best : usual, search).has_value();
      ++result.tried;
      // Of many candidates, one will win by luck. It is unlikely to do so again.
      const std::optional<double> speedup = wins ? race(*candidate, usual, search) : std::nullopt;
      if (!speedup) return false;
      if (!agrees(*candidate, search)) {
        ++result.disagreed;
        return false;
      }
      best = std::move(candidate);
      result.best = schedules;
      result.speedup = *speedup;
      return true;
    };
    try {
      while (std::ranges::any_of(candidates_near(result.best, search), improves)) {
      }
      result.outcome = result.tried == 0 ? Outcome::NoCandidates : Outcome::DefaultIsBest;
    } catch (const BudgetIsSpent&) {
      result.outcome = Outcome::OutOfTime;
    }
    if (best) result.outcome = Outcome::Faster;
  }

  const TuneOptions& options_;
  std::shared_ptr<ScheduleBook> book_;
  std::vector<Site>* sites_ = nullptr;  ///< While it is set, the planner's tasks are added to it.
  Compiler compiler_;
  std::unique_ptr<Engine> engine_;
  std::set<std::string> known_;
  Stopwatch stopwatch_;
  double start_ = 0;
  double share_done_ = 0;  ///< Of the kernels.
};

std::string spell_outcome(const KernelTuning& kernel) {
  std::string text;
  switch (kernel.outcome) {
    case Outcome::Faster:
      text = fmt::format("{:.2f} times as fast with {} (default {})", kernel.speedup,
                         spell_briefly(kernel.best), spell_briefly(kernel.usual));
      break;
    case Outcome::DefaultIsBest: text = "keeps its default"; break;
    case Outcome::NoCandidates: text = "has no other schedule"; break;
    case Outcome::OutOfTime: text = "out of time"; break;
  }
  if (kernel.disagreed == 0) return text;
  return fmt::format("{}; refused {} whose results differ, which is a fault in logosc", text,
                     counted(kernel.disagreed, "candidate"));
}

}  // namespace

Workload program_workload(const Program& program, const Environment& environment) {
  InputSeeder seeder(0);
  const std::optional<Trace> trace = trace_unless_branching(program, seeder.filling(environment));
  if (!trace) throw Error("this program branches on a tensor, so it has no one graph to tune");
  std::vector<Bindings> runs{seeder.bindings_for(*trace, /*largest=*/true)};
  if (!trace->graph.scalars.empty() || !trace->graph.updates.empty())
    runs.push_back(seeder.bindings_for(*trace, /*largest=*/false));
  return {"", with_narrow_inputs(trace->graph, runs.front()), runs};
}

std::vector<Workload> model_workloads(Model& model) {
  Random random;
  const auto bindings = [&](const Trace& trace, int64_t count, int64_t position) {
    return seeded_step(trace, count, position, model.vocabulary(), random);
  };
  const Trace& token = model.trace(ModelStep::OneRow);
  const int64_t position = std::min(kTimedPosition, model.context());
  std::vector<Workload> workloads{
      {"token", token.graph, {bindings(token, 1, position), bindings(token, 1, 1)}}};
  if (model.block() == 1) return workloads;

  const Trace& prompt = model.trace(ModelStep::LastRow);
  const int64_t ragged = std::min(kRaggedTokens, model.block() - 1);
  workloads.push_back(
      {"prompt", prompt.graph, {bindings(prompt, model.block(), 1), bindings(prompt, ragged, 2)}});
  return workloads;
}

std::vector<KernelTuning> tune(const Compiler& compiler, const std::vector<Workload>& workloads,
                               const TuneOptions& options) {
  return Tuner(compiler, options).run(workloads);
}

std::string to_string(const std::vector<KernelTuning>& kernels) {
  if (kernels.empty()) return "There are no kernels to tune.\n";
  TextTable table{{"kernel", "share", "tried", "result"}};
  for (const KernelTuning& kernel : kernels) {
    table.push_back({kernel.name + (kernel.workload.empty() ? "" : " (" + kernel.workload + ")"),
                     fmt::format("{:.1f}%", 100 * kernel.share), std::to_string(kernel.tried),
                     spell_outcome(kernel)});
  }
  return spell_table(table, "<>><");
}

}  // namespace logos
