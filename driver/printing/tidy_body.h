// Simplifies a body so that it prints as a person would have written it.
#pragma once

#include "ir/graph.h"

namespace logos::printing {

/// Returns an equivalent body. Equal steps are merged, constants are folded, and the numbers added
/// to an Int are collected, so `(i - 1) * 1 + 0 + 1` becomes `i`.
Graph tidied(const Graph& body);

}  // namespace logos::printing
