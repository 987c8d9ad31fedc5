// The library's entry point: the whole pipeline behind one object.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "codegen/target.h"
#include "fusion/planner.h"
#include "runtime/executor.h"

namespace logos {

/// Where the standard library and the registry are.
std::filesystem::path stdlib_folder();
std::filesystem::path classes_folder();

class ScheduleBook;

struct CompilerOptions {
  std::string target = "cpu";  ///< "reference", or one of `all_targets`.
  TargetOptions target_options{};
  FusionOptions fusion{};
  std::vector<std::filesystem::path> class_folders{classes_folder()};

  /// The schedules that replace the defaults, if any do; see driver/tuning/schedule_book.h.
  std::shared_ptr<ScheduleBook> schedules{};
};

enum class ScheduleOrigin : uint8_t { Default, Tuned, Given };

struct Compiled {
  Plan plan;
  tile::Module module;
  Launching launching = Launching::Plain;
  std::set<BufferId> in_host{};  ///< The states that stay in the host's memory.

  /// By kernel. Empty if all have their default schedules.
  std::vector<ScheduleOrigin> origins{};

  /// By launch, each `kernel_id` under the default schedules. Empty if `origins` is.
  std::vector<std::string> default_ids{};
};

class Compiler {
 public:
  /// Loads the registry, unless one is given to share.
  explicit Compiler(CompilerOptions options, std::shared_ptr<const Registry> registry = nullptr);

  const CompilerOptions& options() const { return options_; }
  const std::shared_ptr<const Registry>& registry() const { return registry_; }

  /// These two throw an Error for the reference, which has no kernels.
  Compiled compile(const Graph& graph) const;
  GeneratedCode emit(const Compiled& compiled) const;

  /// Runs graphs on the target, compiling each distinct kernel once. It must not outlive this.
  std::unique_ptr<Engine> make_engine() const;

  /// The same, on a device of the target's kind that the caller has opened.
  std::unique_ptr<Engine> make_engine(Backend backend) const;

  /// Called with each graph that an engine compiles, before it runs.
  std::function<void(const Compiled&)> on_compiled;

  /// Told of the bytes of weights that later engines load.
  Progress on_loading;

  /// Watches the engines' stages. It may be set and cleared between runs.
  Observer observer;

 private:
  CompilerOptions options_;
  std::shared_ptr<const Registry> registry_;
};

}  // namespace logos
