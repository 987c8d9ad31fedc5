// Writes a bundle's plan.json, which runtime/bundles/plan.h reads. docs/bundle.md gives the keys.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "driver/compiler.h"

namespace logos {

struct ModelFacts {
  int64_t context;
  int64_t block;
  int64_t vocabulary;
  std::string many_rows_plan{};
};

/// All that goes into a plan.json.
struct PlanFile {
  const CompilerOptions& options;
  const Compiled& compiled;
  const GeneratedCode& code;
  std::string constants_file;
  std::map<BufferId, int64_t> constant_offsets;
  std::optional<ModelFacts> model;
  std::vector<std::string> processor_features{};
  std::map<std::string, std::string> checksums{};  ///< By file.
  std::map<std::string, std::string> earlier_checksums{};
};

std::string to_json(const PlanFile& file);

}  // namespace logos
