// The commands' reports as JSON. docs/commands.md gives the keys.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "driver/models/inference.h"
#include "driver/reports/benchmark.h"
#include "driver/reports/class_survey.h"
#include "driver/reports/explanation.h"
#include "driver/reports/roofline.h"

namespace logos {

/// One program's graphs, as a single report. If there are rooflines, there is one for each.
std::string to_json(const std::vector<Explanation>& explanations,
                    const std::vector<Roofline>& rooflines = {});

struct Continuation {
  std::string text;
  std::vector<int64_t> tokens;
  Generation generation;
};
std::string to_json(const std::vector<Continuation>& continuations);

std::string to_json(const std::vector<ClassSurvey>& surveys);
std::string to_json(const std::vector<Measurement>& measurements);

}  // namespace logos
