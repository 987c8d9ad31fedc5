// The search for faster schedules.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "driver/models/model.h"
#include "driver/tuning/schedule_book.h"

namespace logos {

/// A graph whose kernels are to be tuned, with made-up inputs.
struct Workload {
  std::string name;  ///< "prompt", "token"; empty for a program.
  Graph graph;

  /// The first run is timed. Results are compared on every run, so the others use sizes that do not
  /// divide into tiles.
  std::vector<Bindings> runs;
};

/// The program at its largest run-time sizes. Throws an Error if it branches on a tensor.
Workload program_workload(const Program& program, const Environment& environment);

/// The step for one token, and the step for a whole block of a prompt.
std::vector<Workload> model_workloads(Model& model);

struct KernelTuning {
  enum class Outcome : uint8_t {
    Faster,
    DefaultIsBest,
    NoCandidates,
    OutOfTime,  ///< The budget ended before the search did, and nothing faster had been found.
  };

  std::string workload;
  std::string name;
  std::string id;
  double share = 0;  ///< Of its workload's time.
  Schedules usual{};
  Schedules best{};
  double speedup = 1;
  int tried = 0;
  int disagreed = 0;  ///< Candidates that were faster, but gave other results.
  Outcome outcome = Outcome::OutOfTime;
};

struct TuneOptions {
  double budget = 60;  ///< In seconds, from when the weights are loaded.
  Progress on_progress{};

  /// Called as soon as a kernel's search ends, so that its result survives an interruption.
  std::function<void(const KernelTuning&)> on_tuned{};

  /// For tests: these stand in for the wall clock, for a launch's measured time, and for the value
  /// that it stored.
  std::function<double()> clock{};
  std::function<double(const FinishedStage&)> seconds_of{};
  std::function<Tensor(const FinishedStage&, NodeId)> value_of{};
};

/// Returns a result for each distinct kernel, the slowest first. The search uses an engine of its
/// own, so it does not touch the caller's state.
std::vector<KernelTuning> tune(const Compiler& compiler, const std::vector<Workload>& workloads,
                               const TuneOptions& options);

std::string to_string(const std::vector<KernelTuning>& kernels);

}  // namespace logos
