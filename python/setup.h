// Turns Python's keyword options into a compiler and an environment.
#pragma once

#include <set>

#include "bindings.h"
#include "driver/named_options.h"
#include "driver/reports/json.h"
#include "driver/transforms/plan_schedules.h"

namespace logos::python {

/// What the options ask for, and the warnings that have come of it.
class Setup {
 public:
  explicit Setup(const nb::dict& options) {
    const auto get = [&]<class T>(const char* name, T otherwise) {
      return options.contains(name) ? nb::cast<T>(options[name]) : otherwise;
    };
    const auto text = [&](const char* name) { return get(name, std::string()); };

    const NamedOptions named{
        .target = get("target", options_.target),
        .arch = text("arch"),
        .launch = text("launch"),
        .cache_in = text("cache_in"),
        .threads = get("threads", 0),
        .simulate = get("simulate", false),
        .reverse_threads = false,
        .kernel_cache = get("kernel_cache", true),
        .fuse = get("fuse", true),
        .disabled = get("disable", std::vector<std::string>()),
        .class_folders = get("classes", std::vector<std::filesystem::path>()),
        .weights = text("weights_as"),
        .activations = text("activations_as"),
        .cache = text("cache_as"),
        .fast = get("fast", false),
        .tuning = get("tuning", true),
        .on_note = [warnings = warnings_](const std::string& text) { warnings->insert(text); }};
    options_ = compiler_options(named);

    environment_.settings = get("settings", environment_.settings);
    environment_.keep = get("keep", environment_.keep);
    entry_ = text("entry");
    environment_.warn = [warnings = warnings_](const Diagnostic& warning) {
      warnings->insert(render(warning));
    };
    apply_numerics(numerics_of(named), environment_);
  }

  Compiler compiler() const {
    static const auto kBuiltIn = Compiler({}).registry();
    Compiler compiler(options_, options_.class_folders.size() == 1 ? kBuiltIn : nullptr);
    check_schedules(options_, *compiler.registry());
    return compiler;
  }

  Environment environment(const Program* program = nullptr) const {
    Environment environment = environment_;
    if (!entry_.empty()) {
      environment.entry = entry_;
    } else if (program != nullptr && !entries_of(*program).empty()) {
      environment.entry = entries_of(*program).front();
    }
    return environment;
  }

  std::vector<std::string> warnings() const { return {warnings_->begin(), warnings_->end()}; }

 private:
  CompilerOptions options_;
  Environment environment_;
  std::string entry_;
  std::shared_ptr<std::set<std::string>> warnings_ = std::make_shared<std::set<std::string>>();
};

/// What `explain` returns.
inline std::string report(const Compiler& compiler, const Graph& graph, const std::string& title,
                          bool as_json) {
  const Explanation explanation = explain(compiler, graph, title);
  return as_json ? to_json(std::vector{explanation}) : to_string(explanation);
}

}  // namespace logos::python
