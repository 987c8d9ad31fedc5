// The registry: one literate LOGOS file for each class, compiled into patterns.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "frontend/frontend.h"
#include "fusion/pattern.h"
#include "fusion/rules.h"

namespace logos {

/// What a class permits for the ops that it matches. Most only permit them to share a stage.
enum class Grant : uint8_t {
  Grouping,
  PackedHeads,  ///< A group's query heads are rows of one tile.
  SplitKeys,    ///< Attention's keys are split among tasks.
  NeededRows,   ///< Rows that nothing reads are not computed.
  SortedPairs,  ///< An expert's matmul takes all the rows that chose it together.
  DirectPairs,  ///< Where few rows choose each expert, they are not sorted.
  RunTimeMaps,  ///< A map of constants runs in its reader's kernel, and is never stored.

  SplitSums,  ///< A long sum or scan with few results is split among the workers.
  RowChunks,  ///< Wide values that only pass through sums are computed for a few rows at a time.

  // These concern a whole plan, so their classes have no patterns.
  Graph,       ///< The launches are recorded once, and replayed.
  Megakernel,  ///< The stages run in one launch.
  HostCache,   ///< The tables that attention reads stay in the host's memory.
};

struct FusionClass {
  std::string id;
  std::string kind;
  std::string origin;
  std::string meaning;
  int priority = 0;  ///< Where two proposals conflict, the higher wins.
  Grant grant = Grant::Grouping;
  std::filesystem::path file;

  /// Entries of `program`. A class with no exemplar has no pattern, and never fires.
  std::vector<std::string> exemplars;
  std::vector<std::string> near_misses;  ///< Those whose names start with "miss".
  std::shared_ptr<const Program> program;

  std::vector<Pattern> patterns;  ///< One for each exemplar, unless it concerns a whole plan.

  /// A class of the kind `rewrite` has these in place of patterns.
  std::vector<std::shared_ptr<const Rule>> rules;

  bool is_general() const { return kind == "general"; }
  bool concerns_whole_plan() const { return grant >= Grant::Graph; }
};

/// By falling priority, and then by id.
using Registry = std::vector<FusionClass>;

/// Every `.lg` file in the folders. A later folder's class replaces an earlier one of its id.
Registry load_registry(std::span<const std::filesystem::path> folders,
                       const std::filesystem::path& stdlib);

/// Throws an Error that suggests a near id if there is no such class.
const FusionClass& find_class(const Registry& registry, const std::string& id);

}  // namespace logos
