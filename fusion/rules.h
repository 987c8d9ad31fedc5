// Rewrite rules: a `before` and an `after`, both functions of a class file.
#pragma once

#include <mutex>

#include "frontend/frontend.h"
#include "frontend/function_trace.h"
#include "fusion/subject.h"

namespace logos {

/// A match of a rule: the graph that its `after` gives, and the nodes that are that graph's inputs.
struct Replacement {
  Graph graph;
  std::vector<NodeId> inputs;  ///< By slot.
};

class Rule {
 public:
  /// Makes a rule of the functions "before" and "after", each followed by `suffix`. The parameters
  /// that `constants` names, in lower case, match only full-precision constants.
  Rule(std::shared_ptr<const Program> program, const std::string& suffix,
       const std::vector<std::string>& constants);

  /// Matches if `root` is exactly what `before` gives for some arguments, and nothing else reads
  /// its intermediate values. On the first match the rule is tested with the reference evaluator,
  /// and an Error is thrown if it is wrong.
  std::optional<Replacement> match(const Subject& subject, NodeId root) const;

 private:
  /// The graph of `before` for some example arguments. Each Real argument has a distinct value, by
  /// which its node is recognized.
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
