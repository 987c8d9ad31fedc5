#include "driver/reports/class_survey.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "driver/reports/explanation.h"
#include "driver/reports/wording.h"
#include "driver/retarget.h"
#include "driver/transforms/plan_schedules.h"

namespace logos {
namespace {

struct Outcome {
  Verdict verdict;
  std::string reason{};
};

bool is_property(const FusionClass& fusion_class) {
  return fusion_class.kind == "schedule" || fusion_class.kind == "numerics";
}

bool is_one_op(const Pattern& pattern) {
  return pattern.components.size() == 1 && pattern.components.front().size() == 1;
}

bool is_cheaper(const Traffic& a, const Traffic& b) {
  return a.launches < b.launches || a.bytes < b.bytes;
}

/// Another class may do the same work when this one is off, so it is also tried with no other.
bool saves_work(const Compiler& compiler, const Graph& graph, const Plan& plan,
                const std::string& id) {
  const auto traffic_with = [&](const FusionOptions& fusion) {
    return traffic_of(plan_with(compiler, graph, fusion));
  };
  FusionOptions off = compiler.options().fusion;
  off.disabled.insert(id);
  if (is_cheaper(traffic_of(plan), traffic_with(off))) return true;

  for (const FusionClass& other : *compiler.registry()) off.disabled.insert(other.id);
  FusionOptions alone = off;
  alone.disabled.erase(id);
  return is_cheaper(traffic_with(alone), traffic_with(off));
}

Outcome why_not_fired(const Compiler& compiler, const FusionClass& fusion_class, const Plan& plan) {
  const FusionOptions& fusion = compiler.options().fusion;
  if (!fusion.fuse || fusion.disabled.contains(fusion_class.id)) {
    return {Verdict::Parts, "the class is switched off"};
  }
  const auto declined = std::ranges::find(plan.declined, fusion_class.id, &Declined::class_id);
  if (declined != plan.declined.end()) return {Verdict::Parts, declined->reason};
  if (is_property(fusion_class)) {
    const std::string_view reason =
        why_declined(find_target(compiler.options().target), fusion_class.grant);
    return {Verdict::Inapplicable, std::string(reason.empty() ? Declines{}.graph : reason)};
  }
  return {Verdict::Parts, "no kernel carries the class"};
}

Outcome try_exemplar(const Compiler& compiler, const FusionClass& fusion_class, size_t index) {
  const Graph graph =
      trace_program(*fusion_class.program, {.entry = fusion_class.exemplars[index]}).graph;
  Compiled compiled;
  try {
    compiled = compiler.compile(graph);
    compiler.emit(compiled);
  } catch (const Error& refusal) {
    return {Verdict::Refused, refusal.message()};
  }
  if (!class_fires(compiled.plan, fusion_class.id)) {
    return why_not_fired(compiler, fusion_class, compiled.plan);
  }
  if (!is_property(fusion_class) && !fusion_class.patterns.empty() &&
      is_one_op(fusion_class.patterns[index]))
    return {Verdict::Single};
  if (is_property(fusion_class) || saves_work(compiler, graph, compiled.plan, fusion_class.id)) {
    return {Verdict::Fused};
  }
  return {Verdict::Parts, "it saves no launch and no bytes"};
}

TargetAnswer answer(const Compiler& compiler, const FusionClass& fusion_class) {
  TargetAnswer best{compiler.options().target};
  std::vector<std::string> reasons;
  if (fusion_class.exemplars.empty()) {
    reasons.emplace_back(fusion_class.rules.empty()
                             ? "the class has no exemplar yet, so it never fires"
                             : "its rules apply, but it has no exemplar to try them on");
  }
  for (size_t index = 0; index < fusion_class.exemplars.size(); ++index) {
    const Outcome outcome = try_exemplar(compiler, fusion_class, index);
    best.verdict = std::min(best.verdict, outcome.verdict);
    if (outcome.verdict <= Verdict::Single) continue;
    reasons.push_back(fusion_class.exemplars.size() == 1
                          ? outcome.reason
                          : fmt::format("{}: {}", fusion_class.exemplars[index], outcome.reason));
  }
  best.reason = fmt::format("{}", fmt::join(reasons, "; "));
  return best;
}

}  // namespace

std::string_view name_of(Verdict verdict) {
  constexpr std::array kNames{"fused", "single", "parts", "inapplicable", "refused"};
  return kNames.at(static_cast<size_t>(verdict));
}

ClassSurvey survey_class(const Compiler& compiler, const FusionClass& fusion_class) {
  ClassSurvey survey{&fusion_class, {}};
  for (const Target& target : all_targets()) {
    CompilerOptions options = retargeted(compiler, target).options();
    options.target_options.launching = Launching::Plain;
    ask_for(fusion_class.grant, options.target_options);
    survey.answers.push_back(answer(Compiler(options, compiler.registry()), fusion_class));
  }
  return survey;
}

std::vector<ClassSurvey> survey_registry(const Compiler& compiler) {
  std::vector<ClassSurvey> surveys;
  for (const FusionClass& each : *compiler.registry()) {
    surveys.push_back(survey_class(compiler, each));
  }
  std::ranges::sort(surveys, {}, [](const ClassSurvey& each) { return each.fusion_class->id; });
  return surveys;
}

std::string to_string(const ClassSurvey& survey) {
  const FusionClass& about = *survey.fusion_class;
  TextTable answers;
  for (const TargetAnswer& each : survey.answers) {
    answers.push_back({each.target, std::string(name_of(each.verdict)), each.reason});
  }
  const std::string exemplars =
      about.exemplars.empty() ? "none yet" : fmt::format("{}", fmt::join(about.exemplars, ", "));
  return fmt::format("{} (kind: {}, origin: {})\n\n{}\n\nfile: {}\nexemplars: {}\n\n{}", about.id,
                     about.kind, about.origin, about.meaning, about.file.string(), exemplars,
                     spell_table(answers, "<<<"));
}

std::string to_string(const std::vector<ClassSurvey>& surveys) {
  TextTable table{{"class", "kind", "origin"}};
  for (const Target& target : all_targets()) table.front().emplace_back(target.name);
  std::string reasons;
  int64_t unwritten = 0;
  for (const ClassSurvey& survey : surveys) {
    const FusionClass& about = *survey.fusion_class;
    const bool is_written = !about.exemplars.empty();
    if (!is_written) ++unwritten;
    table.push_back({about.id, about.kind, about.origin});
    for (const TargetAnswer& each : survey.answers) {
      table.back().emplace_back(is_written ? name_of(each.verdict) : "-");
      if (!is_written || each.reason.empty()) continue;
      reasons += fmt::format("{} on {}: {}\n", about.id, each.target, each.reason);
    }
  }
  std::string text = spell_table(table, std::string(table.front().size(), '<'));
  if (unwritten != 0) {
    text += fmt::format("\n- marks a class with no exemplar yet, which never fires: {} of {}.\n",
                        unwritten, surveys.size());
  }
  return reasons.empty() ? text : text + '\n' + reasons;
}

}  // namespace logos
