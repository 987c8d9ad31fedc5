// Made-up inputs on which a graph means something.
#pragma once

#include <map>
#include <random>
#include <string>

#include "frontend/frontend.h"

namespace logos {

using Random = std::mt19937_64;

/// Normal values for Real. Int is all 1, which names a row of any table.
Tensor seeded_tensor(const TensorType& type, Random& random);

/// Bindings that pass `check_bindings`. Scalars are drawn from their ranges, sizes being as large
/// as they can be if `largest`. Inputs that `given` does not hold are drawn to suit their readers:
/// rows that exist, positive values under a root, weights that keep a product near 1.
Bindings seeded_bindings(const Trace& trace, const std::map<std::string, Tensor>& given,
                         bool largest, Random& random);

std::vector<int64_t> seeded_tokens(int64_t count, int64_t vocabulary, Random& random);

}  // namespace logos
