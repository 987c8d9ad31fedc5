#include "cli/requirements.h"

#include <fmt/format.h>

#include "driver/reports/explanation.h"

namespace logos::cli {

void Requirements::note(const Plan& plan) {
  std::erase_if(unmet_, [&](const std::string& id) { return class_fires(plan, id); });
  for (const Declined& declined : plan.declined) {
    if (!unmet_.contains(declined.class_id)) continue;
    refusals_.try_emplace(declined.class_id, plan.graph[declined.nodes.back()].span,
                          declined.reason);
  }
}

void Requirements::enforce() const {
  if (unmet_.empty()) return;
  std::vector<Diagnostic> diagnostics;
  for (const std::string& id : unmet_) {
    Diagnostic diagnostic{
        "E0902", {}, fmt::format("the class {} is required, but did not fire", id)};
    if (const auto refusal = refusals_.find(id); refusal != refusals_.end()) {
      diagnostic.span = refusal->second.span;
      diagnostic.headline += ": " + refusal->second.text;
    } else {
      diagnostic.help = fmt::format("`logosc classes {}` says what it matches", id);
    }
    diagnostics.push_back(std::move(diagnostic));
  }
  throw Error(std::move(diagnostics));
}

void enforce_requirements(const Arguments& arguments, const Compiler& compiler,
                          const Graph& graph) {
  if (arguments.required.empty()) return;
  Requirements requirements(arguments);
  requirements.note(compiler.compile(graph).plan);
  requirements.enforce();
}

void enforce_requirements(const Arguments& arguments, const Compiler& compiler,
                          const LoadedProgram& loaded) {
  if (arguments.required.empty()) return;
  enforce_requirements(arguments, compiler,
                       trace_program(*loaded.program, loaded.environment).graph);
}

void enforce_requirements(const Arguments& arguments, const Compiler& compiler, Model& model) {
  if (arguments.required.empty()) return;
  Requirements requirements(arguments);
  const std::array alone{ModelStep::OneRow, ModelStep::LastRow};
  const std::array together{ModelStep::Batch, ModelStep::LastRow};
  for (const ModelStep step : model.sequences() == 1 ? alone : together) {
    requirements.note(compiler.compile(model.trace(step).graph).plan);
  }
  requirements.enforce();
}

}  // namespace logos::cli
