// Turns a function's heading, such as `## To the mean of (X: a tensor):`, into the phrases that
// call it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "frontend/reading/program.h"

namespace logos::frontend {

/// A parameter type such as `Shape` or `Axis`, which says how the argument is written in a
/// sentence.
struct GrammarType {
  std::string_view name;
  Use use;
  std::string_view mark{};  ///< The mark of its slot in a pattern; see `Slot::Takes`.
};

/// Looks up a type by its lower-case name. Returns null for an ordinary type such as `Int`.
const GrammarType* grammar_type(std::string_view type);

/// What a function points at, given the lower-case words after its heading's arrow.
Points points_of(std::string_view result);

/// Names `function`, and adds its phrases to `vocabulary`. `text` is what stands between `To` and
/// the colon. Returns an error if the heading is malformed or already defined.
std::optional<Diagnostic> define_phrases(std::string_view text, Function& function,
                                         Vocabulary& vocabulary);

Diagnostic defined_twice(const std::string& name, const Span& span, const Span& first);

}  // namespace logos::frontend
