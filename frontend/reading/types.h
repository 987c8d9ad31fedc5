// Reads the types that declarations and headings state.
#pragma once

#include <span>

#include "frontend/reading/program.h"
#include "frontend/syntax/tree.h"

namespace logos::frontend {

/// The terms of each length in `a R by C tensor`. The result is empty for any other type.
std::vector<std::span<const Term>> dimensions_in(const Terms& terms);

/// Reads a type without dimensions at `position`, and moves past it. Null if there is none.
const Type* match_type(std::span<const Term> terms, size_t& position, Program& program);

/// Reads all of `terms` as a type, passing over its dimensions, or throws a Failure.
const Type* read_type(const Terms& terms, Program& program);

}  // namespace logos::frontend
