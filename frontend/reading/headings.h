// The phrases that a function's heading defines.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "frontend/reading/program.h"

namespace logos::frontend {

/// A parameter's type that says how a sentence gives it, and not what it holds.
struct GrammarType {
  std::string_view name;
  Use use;
  std::string_view mark{};  ///< Of its slot in a pattern.
};

/// `type` is in lower case. Null for any other type.
const GrammarType* grammar_type(std::string_view type);

/// Of the words after a heading's arrow, in lower case.
Points points_of(std::string_view result);

/// Names `function`, and adds its phrases to `vocabulary`. `text` is what stands between `To` and
/// the colon. Gives the fault, if it has one.
std::optional<Diagnostic> define_phrases(std::string_view text, Function& function,
                                         Vocabulary& vocabulary);

Diagnostic defined_twice(const std::string& name, const Span& span, const Span& first);

}  // namespace logos::frontend
