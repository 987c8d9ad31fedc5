// Suggests rewordings for a sentence that cannot be read.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "frontend/reading/matcher.h"

namespace logos::frontend {

/// Rewordings that parse, the likeliest first. frontend/offers.h later checks that they also
/// compile.
std::vector<std::string> repairs_of(std::span<const Term> terms, Level level, const Scope& scope);

}  // namespace logos::frontend
