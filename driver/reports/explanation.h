// What the compiler made of a program, in the program's own terms.
#pragma once

#include <string>
#include <vector>

#include "driver/compiler.h"

namespace logos {

struct Traffic {
  int64_t launches = 0;
  int64_t bytes = 0;
};

struct LaunchReport {
  int kernel = 0;
  std::string name;
  std::vector<std::string> classes;
  std::vector<std::string> ops;
  std::vector<Span> sentences;
  int64_t bytes = 0;
  double cost = 0;    ///< As the planner estimates it.
  Traffic unfused{};  ///< Of the ops that no earlier launch computes, each run alone.

  std::string id{};                   ///< Names this kernel alone, whatever its schedule.
  std::vector<Schedule> schedules{};  ///< One for each task.
  ScheduleOrigin origin = ScheduleOrigin::Default;
};

/// `count` launches from `first`, which repeat after every `length`, as a model's layers do.
struct LaunchRun {
  int first = 0;
  int length = 1;
  int count = 1;

  /// How often one of the first `length` launches comes. The last round may be cut short.
  int times(int launch) const { return static_cast<int>(ceil_div(first + count - launch, length)); }
};

struct DeclinedReport {
  std::string class_id;
  std::string reason;
  std::vector<Span> sentences;
  int times = 1;
};

/// A value that is copied because a write would destroy it before its last reader.
struct CopyReport {
  std::string tensor;
  Span sentence;
  int64_t bytes = 0;
  int times = 1;
};

/// Tensors of one sentence that are rounded to a low-precision format.
struct RoundingReport {
  std::string tensor;
  DType format;
  Span sentence;
  int times = 1;
};

/// The device memory that one run holds at once, in bytes.
struct MemoryReport {
  int64_t constants = 0;
  int64_t state = 0;
  int64_t inputs = 0;
  int64_t results = 0;
  int64_t temporaries = 0;

  int64_t peak() const { return constants + state + inputs + results + temporaries; }
};

struct Explanation {
  std::string subject;
  std::string target;
  Compiled compiled;
  std::vector<LaunchReport> launches{};
  std::vector<LaunchRun> runs{};  ///< They cover the launches, in order.
  Traffic fused{};
  Traffic unfused{};
  std::vector<DeclinedReport> declined{};
  std::vector<CopyReport> copies{};
  std::vector<RoundingReport> roundings{};
  MemoryReport memory{};
};

Explanation explain(const Compiler& compiler, const Graph& graph, const std::string& subject);

/// The plan alone, for a comparison with other options.
Plan plan_with(const Compiler& compiler, const Graph& graph, const FusionOptions& fusion);

Traffic traffic_of(const Plan& plan);
bool class_fires(const Plan& plan, const std::string& class_id);

/// The sentences of the nodes, in the order in which they first appear.
std::vector<Span> sentences_of(const Graph& graph, const std::vector<NodeId>& nodes);

/// "llama.lg:12"
std::string short_location(const Span& sentence);

std::string headline_of(const DeclinedReport& declined);
std::string headline_of(const CopyReport& copy);
std::string headline_of(const RoundingReport& rounding);
std::string to_string(const Explanation& explanation);

}  // namespace logos
