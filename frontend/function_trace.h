// One function of a program as a graph of its own, for the classes that are rewrite rules.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "frontend/frontend.h"

namespace logos {

/// The names of the file's own functions.
std::vector<std::string> functions_of(const Program& program);

/// A tensor of that type, or a Real.
using Argument = std::variant<TensorType, double>;

/// Small tensors, of `rank` axes unless the heading says otherwise, and Reals that all differ.
std::vector<Argument> example_arguments(const Program& program, const std::string& function,
                                        int rank, uint32_t seed);

/// Its Inputs are the tensors, in order, whose run-time sizes are among `scalars`.
Graph trace_function(const Program& program, const std::string& function,
                     const std::vector<Argument>& arguments, const std::vector<Scalar>& scalars);

/// In lower case, and in order.
std::vector<std::string> parameters_of(const Program& program, const std::string& function);

}  // namespace logos
