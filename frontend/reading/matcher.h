// Matches a run of terms against the phrases in scope.
#pragma once

#include <filesystem>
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
  std::filesystem::path stdlib{};               ///< Where the prelude is.
  std::unordered_map<std::string, VariableId> variables{};

  const Phrase* function_named(const Term& word) const;

  /// With the prelude, which comes after the program's own and before the built-in ones.
  std::vector<const Vocabulary*> all_vocabularies() const;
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
///
/// An exact reading comes first: the very words of the program's own phrases and the built-in ones.
/// Only if there is none does a free reading load the prelude, and allow synonyms, filler and
/// clauses in any order. So no addition to the prelude changes what an exact sentence means.
const Expr* match(std::span<const Term> terms, Level level, const Scope& scope, Program& program);

/// Whether `match` would read them with no unknown name.
bool can_match(std::span<const Term> terms, Level level, const Scope& scope);

/// Says why `terms` cannot be read, and what they nearly are.
Diagnostic explain_mismatch(std::span<const Term> terms, const Obstacle& obstacle,
                            const Scope& scope);

}  // namespace logos::frontend
