// Other words for a phrase that cannot be read.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "frontend/reading/matcher.h"

namespace logos::frontend {

/// Texts that can be read, the likeliest first. Whether their shapes fit is not known yet.
std::vector<std::string> repairs_of(std::span<const Term> terms, Level level, const Scope& scope);

}  // namespace logos::frontend
