// The words of a sentence that it may itself declare, as `the sum over i, j of` declares two.
#pragma once

#include <set>
#include <span>
#include <string>

#include "frontend/syntax/tree.h"

namespace logos::frontend {

/// Whether a list with commas may follow the word.
bool opens_a_list(const Term& term);

/// Each word that stands where some phrase has a binder, and perhaps a few more.
std::set<std::string> possible_binders(std::span<const Term> terms);

}  // namespace logos::frontend
