// The front end's interface for a caller that runs the training loop itself, such as PyTorch.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "frontend/frontend.h"

namespace logos {

/// What a backward pass calls the gradient of an input or a result.
inline std::string gradient_name(const std::string& name) { return "gradient of " + name; }

struct TrainingTrace {
  Trace trace;
  std::vector<NamedTensor> parameters;  ///< The initial value of each parameter that it declares.
};

/// Like `trace_program`, but `Environment::gradients_of` may also name parameters. The
/// `unused_results` get no gradient input, because zeros times an infinite derivative would give
/// NaN.
TrainingTrace trace_for_training(const Program& program, const Environment& environment,
                                 const std::set<std::string>& unused_results);

/// The source text of the file and of each module that it uses, by path. The standard library's
/// modules are left out.
std::map<std::string, std::string> own_modules_of(const Program& program);

}  // namespace logos
