// Reads one function: first its heading, and its body once every heading in scope is known.
#pragma once

#include "frontend/reading/matcher.h"

namespace logos::frontend {

/// Adds the function to `module`, with the phrases that its heading defines.
Function& declare_function(const FunctionText& text, Module& module, Program& program);

Diagnostic defined_twice(const std::string& name, const Span& span, const Span& first);

/// Faults go to `program.faults`.
void read_function(const FunctionText& text, Scope scope, Function& function, Program& program);

}  // namespace logos::frontend
