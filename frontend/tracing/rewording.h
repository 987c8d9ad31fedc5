// Adds offers to an error: rewritten sentences that the user may have meant. frontend/offers.h
// later drops those that do not compile.
#pragma once

#include <string>
#include <string_view>

#include "frontend/reading/program.h"

namespace logos::frontend {

/// Offers `sentence` with `words` in place of its `part`.
void offer(Diagnostic& diagnostic, const Span& sentence, const Span& part, std::string_view words);

/// The same with parentheses around `part`.
void offer_enclosing(Diagnostic& diagnostic, const Span& sentence, const Span& part);

/// The same with other words between the two operands of `infix`.
void offer_operator(Diagnostic& diagnostic, const Span& sentence, const Expr& infix,
                    std::string_view words);

/// Adds 1 to each non-negative integer in `text`, which turns NumPy's axis numbers into ours.
std::string with_numbers_from_one(std::string_view text);

}  // namespace logos::frontend
