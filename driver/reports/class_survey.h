// Each target's answer to each class of the registry, found by compiling its exemplars.
#pragma once

#include <string>
#include <vector>

#include "driver/compiler.h"

namespace logos {

/// From best to worst. A Single is one op with a kernel of its own, so that nothing is fused.
enum class Verdict : uint8_t { Fused, Single, Parts, Inapplicable, Refused };

std::string_view name_of(Verdict verdict);

/// The best verdict of a class's exemplars, and why any of them is not fused.
struct TargetAnswer {
  std::string target;
  Verdict verdict = Verdict::Refused;
  std::string reason{};
};

struct ClassSurvey {
  const FusionClass* fusion_class;
  std::vector<TargetAnswer> answers;  ///< In the order of `all_targets`.
};

/// The compiler gives the registry and the options; its own target does not matter.
ClassSurvey survey_class(const Compiler& compiler, const FusionClass& fusion_class);

/// Every class, by id.
std::vector<ClassSurvey> survey_registry(const Compiler& compiler);

/// One class with its meaning and reasons, or many as a table.
std::string to_string(const ClassSurvey& survey);
std::string to_string(const std::vector<ClassSurvey>& surveys);

}  // namespace logos
