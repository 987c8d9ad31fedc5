// Applies --weights, --activations, --cache and --fast, by writing each rounding to a low-precision
// format into the graph.
#pragma once

#include <optional>

#include "frontend/frontend.h"

namespace logos {

struct Numerics {
  std::optional<DType> weights{};      ///< Of the weights of matrix multiplications.
  std::optional<DType> activations{};  ///< Of their left operands.
  std::optional<DType> cache{};        ///< Of the keys and values that attention reads.

  /// Unless the two above say otherwise, the KV cache is F16, and a matrix multiplication whose
  /// weights are in a block format has Q8_0 activations.
  bool fast = false;

  /// With `fast`, a matrix multiplication of many rows rounds them to its weights' format, and
  /// attention rounds many queries to its keys' format, if that format is one of these.
  std::vector<DType> matched_formats{};

  bool asks_for_any() const { return weights || activations || cache || fast; }
};

/// How many tensors each option has rounded.
struct RoundingCounts {
  int weights = 0;
  int activations = 0;
  int cache = 0;
  int fast = 0;
};

/// The graph with a Quantize node or a low-precision tensor for each rounding, counted in `counts`.
/// What the program itself rounds is left as it is. Throws an Error that names a tensor which
/// cannot have its format.
Graph with_numerics(const Graph& graph, const Numerics& numerics, RoundingCounts& counts);

/// A warning for each option that was given and has rounded nothing.
std::vector<Diagnostic> idle_options(const Numerics& numerics, const RoundingCounts& counts);

/// Makes tracing round each of a program's graphs, and then warn of any option that had no effect.
void apply_numerics(const Numerics& numerics, Environment& environment);

/// Whether a matrix multiplication decodes weights from a block format to multiply them by float32
/// values, which is the work that `fast` saves.
bool widens_block_weights(const Graph& graph);

}  // namespace logos
