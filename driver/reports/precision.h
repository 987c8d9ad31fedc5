// What each rounding to a low-precision format costs in the results.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/compiler.h"
#include "driver/models/model.h"

namespace logos {

/// Against the same graph with nothing rounded, and for the result that suffers most.
struct ResultError {
  double rms = 0;  ///< The norm of the difference over the result's. For Ints, the share changed.
  double largest = 0;  ///< The largest difference, over the result's largest element.
};

/// The tensors that one sentence rounds alike, such as one weight of every layer.
struct RoundingCost {
  std::string tensor;
  DType format;
  Span sentence;
  int times = 0;
  ResultError error{};  ///< When nothing else is rounded.
};

struct PrecisionReport {
  std::vector<RoundingCost> roundings{};  ///< The worst first.
  ResultError together{};
};

struct PrecisionOptions {
  uint64_t seed = 0;
  Progress on_progress{};
};

/// Both run on the CPU, once for each rounding: a rounding is a node of the graph, and so is the
/// same on every target. They give nothing for a program that rounds but also branches on a tensor.
std::optional<PrecisionReport> program_precision(const Compiler& compiler, const Program& program,
                                                 Environment environment,
                                                 const PrecisionOptions& options);

/// Of the logits of a short prompt, which is cut to `context`.
std::optional<PrecisionReport> model_precision(const Compiler& compiler,
                                               const std::filesystem::path& folder,
                                               ModelOptions wanted, int64_t context,
                                               const PrecisionOptions& options);

/// Empty if nothing is rounded.
std::string to_string(const PrecisionReport& report);

}  // namespace logos
