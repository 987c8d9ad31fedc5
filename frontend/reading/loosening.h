// Normalizes a sentence's spelling and punctuation before a free reading.
#pragma once

#include <functional>
#include <span>

#include "frontend/reading/matcher.h"

namespace logos::frontend {

/// `z-scores` and `log_softmax` become two words each, `2x2` becomes `2 by 2`, `3rd` one word, and
/// `dot(U, V)` becomes `(dot of U and V)`. A name, as `is_name` says, is never changed.
Terms loosened(std::span<const Term> terms, const Scope& scope,
               const std::function<bool(const Term&)>& is_name);

}  // namespace logos::frontend
