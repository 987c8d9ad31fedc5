// --require: the fusion classes that must fire.
#pragma once

#include <map>
#include <set>
#include <string>

#include "cli/setup.h"

namespace logos::cli {

/// The classes of --require that have not fired yet.
class Requirements {
 public:
  explicit Requirements(const Arguments& arguments)
      : unmet_(arguments.required.begin(), arguments.required.end()) {}

  void note(const Plan& plan);

  /// Throws an Error, with the planner's reasons, if any is left.
  void enforce() const;

 private:
  std::set<std::string> unmet_;
  std::map<std::string, Note> refusals_;  ///< The first for each class.
};

/// Enforces --require on a graph, a whole program, or a model's steps together.
void enforce_requirements(const Arguments& arguments, const Compiler& compiler, const Graph& graph);
void enforce_requirements(const Arguments& arguments, const Compiler& compiler,
                          const LoadedProgram& loaded);
void enforce_requirements(const Arguments& arguments, const Compiler& compiler, Model& model);

}  // namespace logos::cli
