// The pass between the lexer and the parser. It finds where sentences and indented blocks end.
#pragma once

#include <memory>
#include <vector>

#include "antlr4-runtime.h"
#include "ir/diagnostic.h"

namespace logos::frontend {

using Tokens = std::vector<std::unique_ptr<antlr4::Token>>;

Span span_of(const antlr4::Token& token, const std::shared_ptr<const Source>& source);

/// Returns `tokens` with INDENT and DEDENT around each block, and adds errors of punctuation and
/// indentation to `faults`. With `has_heading`, the tokens start with a function's heading.
Tokens lay_out(Tokens tokens, bool has_heading, const std::shared_ptr<const Source>& source,
               std::vector<Diagnostic>& faults);

}  // namespace logos::frontend
