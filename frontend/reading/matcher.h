// The expression parser. It matches a run of terms against the phrases in scope.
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

  /// `vocabularies` plus the prelude's, which ranks after the program's own and before the built-in
  /// one.
  std::vector<const Vocabulary*> all_vocabularies() const;
};

/// The furthest point that a failed match reached, and what it expected there.
struct Obstacle {
  Span span{};
  std::string found{};  ///< Empty at the end of the terms.
  std::vector<std::string> expected{};
  std::vector<const Phrase*> phrases{};  ///< The phrases that were partly matched.
};

/// Reads all of `terms` as one value or, at Level::Sentence, as one command, or throws a Failure.
/// If the only reading takes an unknown word for a name, the result has a Name with no variable.
///
/// The exact reading is tried first: the program's own phrases and the built-in ones, word for
/// word. Only if that fails does the free reading load the prelude, and allow synonyms, filler and
/// clauses in any order. So adding to the prelude never changes what an exact sentence means.
const Expr* match(std::span<const Term> terms, Level level, const Scope& scope, Program& program);

/// Whether `match` would read them with no unknown name.
bool can_match(std::span<const Term> terms, Level level, const Scope& scope);

/// Makes the error for terms that cannot be read, with the phrases that nearly fit.
Diagnostic explain_mismatch(std::span<const Term> terms, const Obstacle& obstacle,
                            const Scope& scope);

}  // namespace logos::frontend
