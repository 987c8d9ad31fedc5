// Rewrite rules: a `before` and an `after`, both functions of a class file.
#pragma once

#include <mutex>

#include "frontend/frontend.h"
#include "frontend/function_trace.h"
#include "fusion/subject.h"

namespace logos {

/// Where a rule applies: the graph that `after` gives there, and what stands for its inputs.
struct Replacement {
  Graph graph;
  std::vector<NodeId> inputs;  ///< By slot.
};

class Rule {
 public:
  /// Of the functions "before" and "after", each followed by `suffix`. The parameters that
  /// `constants` names, in lower case, match only what is known at loading and is not narrow.
  Rule(std::shared_ptr<const Program> program, const std::string& suffix,
       const std::vector<std::string>& constants);

  /// If `root` is exactly what `before` gives for some arguments, and nothing else reads its parts.
  /// The first match has the rule checked on the reference, and throws an Error if it is wrong.
  std::optional<Replacement> match(const Subject& subject, NodeId root) const;

 private:
  /// `before` for some arguments. Each Real among them has a value of its own, by which it is
  /// found.
  struct Example {
    std::vector<Argument> arguments;
    Graph graph;
  };

  void check() const;

  std::shared_ptr<const Program> program_;
  std::string before_;
  std::string after_;
  std::vector<Example> examples_;
  std::vector<bool> is_constant_;  ///< By parameter.
  mutable std::once_flag checked_;
};

std::vector<std::shared_ptr<const Rule>> rules_of(const std::shared_ptr<const Program>& program,
                                                  const std::vector<std::string>& constants);

}  // namespace logos
