// Reads one function's parameters and body, once every heading in scope is known.
#pragma once

#include "frontend/reading/matcher.h"

namespace logos::frontend {

/// Fills in `function` from its text, and adds any errors to `program.faults`.
void read_function(const FunctionText& text, Scope scope, Function& function, Program& program);

}  // namespace logos::frontend
