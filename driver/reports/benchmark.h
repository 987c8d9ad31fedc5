// How fast a program or a model runs, and where the time goes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "driver/compiler.h"
#include "driver/models/model.h"

namespace logos {

/// All the launches of one kernel in one run. work.h says what counts as work.
struct KernelProfile {
  std::string name;
  int64_t launches = 0;
  double seconds = 0;
  int64_t weight_bytes = 0;  ///< The right operands of its matrix multiplications.
  int64_t flops = 0;
};

struct Measurement {
  std::string name;    ///< "prefill", "decode" or "run".
  int64_t tokens = 0;  ///< In each run; 0 for a program that is no model.
  std::vector<double> seconds{};

  /// From a run of its own, since launches that are timed one by one are slower. Slowest first.
  std::vector<KernelProfile> profile{};

  double median_seconds() const;
  double tokens_per_second() const { return static_cast<double>(tokens) / median_seconds(); }
  KernelProfile total() const;
};

struct BenchOptions {
  std::optional<int64_t> prefill{};  ///< 512, or as many as the context holds.
  std::optional<int64_t> decode{};   ///< 128, or as many as the context holds.
  int64_t depth = 0;
  int repeats = 3;  ///< The fewest timed runs.

  /// If set, it is given the times so far and says whether to run again, and nothing is profiled.
  std::function<bool(std::span<const double> seconds)> pace{};
};

/// The context that the options ask for.
void make_room(const BenchOptions& options, ModelOptions& model);

/// After a warm-up: a prompt with logits for its last token; then, apart, single steps. If
/// the model samples, each step reads the token that the one before chose, as in `generate`.
std::vector<Measurement> bench_model(Compiler& compiler, Model& model, const BenchOptions& options);

/// At its largest sizes, with seeded values for the inputs that are not given.
Measurement bench_program(Compiler& compiler, const Program& program,
                          const Environment& environment, const BenchOptions& options);

std::string to_string(const Measurement& measurement);

}  // namespace logos
