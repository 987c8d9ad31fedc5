// The schedules that replace the defaults: those that were tuned, and those that the user gives.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "driver/compiler.h"

namespace logos {

/// A kernel's schedules, with one for each of its tasks.
using Schedules = std::vector<Schedule>;

Schedules schedules_of(const Stage& stage);

/// "rows:48,cols:64,tiles:4;rows:48,cols:32,tiles:1"
std::string spell(const Schedules& schedules);

/// The same, but only once if all the tasks have one schedule.
std::string spell_briefly(const Schedules& schedules);

/// `base` with the sizes that a text such as "rows:96,cols:64" names. Throws an Error for any
/// other.
Schedule with_sizes(Schedule base, std::string_view text);

std::string_view name_of(ScheduleOrigin origin);

/// 16 hex digits, which are the same on every machine.
std::string short_digest(std::string_view text);

/// For each launch, a digest of its kernel's tile program and of the sizes that it covers. Under
/// the default schedules, this identifies a kernel in any graph, whatever its name there.
std::vector<std::string> kernel_ids(const Compiled& compiled);

/// A merge combines the partial results of the launch before it, and follows that launch's
/// schedule.
inline bool is_merge(const Stage& stage) { return stage.tasks.front().phase == Phase::Merge; }

struct TunedKernel {
  std::string name;  ///< As it was called when it was tuned; only for people.
  Schedules schedules;
};

/// By kernel id.
using TunedKernels = std::map<std::string, TunedKernel>;

using NoteTaker = std::function<void(const std::string& text)>;

/// Several threads may compile with one book.
class ScheduleBook {
 public:
  ScheduleBook(std::string target, TunedKernels tuned, NoteTaker on_note)
      : target_(std::move(target)), tuned_(std::move(tuned)), on_note_(std::move(on_note)) {}

  const std::string& target() const { return target_; }

  /// Takes "KERNEL=SIZES" or "KERNEL.TASK=SIZES", where KERNEL is a name or an id. Throws an Error
  /// if the word has neither form.
  void give(const std::string& word);

  void replace_tuned(TunedKernels tuned);

  /// Plans the graph again with these options. Throws an Error if the target cannot hold the
  /// result.
  using Replan = std::function<Compiled(const FusionOptions&)>;

  /// Reschedules what was compiled with the defaults; its kernels keep their names. An illegal
  /// schedule is an Error if it was given, and is dropped with a note if it was tuned.
  void apply(Compiled& compiled, const FusionOptions& fusion, const Replan& replan);

  /// An error message, if a schedule that the user gave has not matched any kernel so far.
  std::optional<std::string> unused() const;

 private:
  struct Given {
    std::string word;
    std::string kernel;
    size_t task = 0;  ///< From 1; 0 means all.
    std::string sizes{};
    bool is_used = false;
  };

  /// The schedules that are wanted for one launch, which is not a merge.
  struct Choice {
    std::string id;
    std::string name;
    Schedules schedules;
    ScheduleOrigin origin = ScheduleOrigin::Default;
    std::string word{};  ///< If it was given.
  };

  std::vector<Choice> choices_for(const Compiled& compiled, const std::vector<std::string>& ids);
  void refuse(const Choice& choice, const std::string& reason);
  void refuse_unfit(const std::vector<Choice>& choices, const FusionOptions& fusion,
                    const Replan& replan, const Error& error);
  static void label(Compiled& compiled, const Compiled& usual, const std::vector<Choice>& choices);

  mutable std::mutex mutex_;
  std::string target_;
  TunedKernels tuned_;
  NoteTaker on_note_;
  std::vector<Given> given_;
  std::set<std::string> names_seen_;
};

}  // namespace logos
