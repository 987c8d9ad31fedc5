// Traces a single function into a graph. A fusion class that is a rewrite rule is made of such
// functions.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "frontend/frontend.h"

namespace logos {

/// The names of the file's own functions.
std::vector<std::string> functions_of(const Program& program);

/// An argument is an input tensor of the given type, or a Real constant.
using Argument = std::variant<TensorType, double>;

/// Makes up arguments for the function: small tensors, with `rank` axes unless its heading gives a
/// shape, and Reals that all differ.
std::vector<Argument> example_arguments(const Program& program, const std::string& function,
                                        int rank, uint32_t seed);

/// The graph has an Input for each tensor argument, in order. `scalars` must declare their run-time
/// sizes.
Graph trace_function(const Program& program, const std::string& function,
                     const std::vector<Argument>& arguments, const std::vector<Scalar>& scalars);

/// The names of the function's parameters, in lower case.
std::vector<std::string> parameters_of(const Program& program, const std::string& function);

}  // namespace logos
