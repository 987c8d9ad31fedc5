// A binder is a name that a phrase declares itself, such as i and j in `the sum over i, j of`. The
// matcher must guess them before it reads the sentence, or it would take them for unknown words.
#pragma once

#include <set>
#include <span>
#include <string>

#include "frontend/syntax/tree.h"

namespace logos::frontend {

/// Whether a comma-separated list may follow this word, as it may follow `over`.
bool opens_a_list(const Term& term);

/// Every word that stands where some phrase has a binder. The set may hold a few words too many.
std::set<std::string> possible_binders(std::span<const Term> terms);

}  // namespace logos::frontend
