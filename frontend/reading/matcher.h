// Matches a run of terms against the phrases in scope.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontend/reading/program.h"
#include "frontend/syntax/tree.h"

namespace logos::frontend {

/// All that a sentence can refer to.
struct Scope {
  std::vector<const Vocabulary*> vocabularies;  ///< An earlier one hides a later one.
  std::unordered_map<std::string, VariableId> variables{};

  const Phrase* function_named(const Term& word) const;
};

/// The furthest that matching got, and what would have let it go on.
struct Obstacle {
  Span span{};
  std::string found{};  ///< Empty at the end of the terms.
  std::vector<std::string> expected{};
  std::vector<const Phrase*> phrases{};  ///< Those that were under way.
};

/// Reads all of `terms` as one value or, at Level::Sentence, as one command. A word that names no
/// variable becomes a Name without one, if that is the only reading. Throws a Failure otherwise.
const Expr* match(std::span<const Term> terms, Level level, const Scope& scope, Program& program);

/// Says why `terms` cannot be read, and what they nearly are.
Diagnostic explain_mismatch(std::span<const Term> terms, const Obstacle& obstacle,
                            const Scope& scope);

}  // namespace logos::frontend
