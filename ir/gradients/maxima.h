// The gradient of a maximum goes to the terms that equal it. If a term is a sum, recomputing it may
// round differently, so that no term would be equal. Such sums are therefore stored.
#pragma once

#include "ir/gradients/expr.h"

namespace logos::gradients {

bool has_sums_in_maxima(const Graph& body);

/// Returns a formula with this body, which reads each such sum from a tensor of its own.
Expr with_stored_sums(const Graph& body, const std::vector<Expr>& operands, const Shape& shape);

}  // namespace logos::gradients
