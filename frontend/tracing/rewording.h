// The sentences that a refusal offers. frontend/offers.h then drops those that do not compile.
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

/// With 1 added to each whole number that is not negative.
std::string with_numbers_from_one(std::string_view text);

}  // namespace logos::frontend
