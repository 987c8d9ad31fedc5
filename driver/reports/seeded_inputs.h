// Made-up inputs on which a graph means something.
#pragma once

#include <random>
#include <set>
#include <string>

#include "frontend/frontend.h"

namespace logos {

using Random = std::mt19937_64;

/// Normal values for Real. Int is all 1, which names a row of any table.
Tensor seeded_tensor(const TensorType& type, Random& random);

std::vector<int64_t> seeded_tokens(int64_t count, int64_t vocabulary, Random& random);

/// Fills the declared tensors that the user did not bind.
class InputSeeder {
 public:
  explicit InputSeeder(uint64_t seed) : random_(seed) {}

  /// The same, but giving each such tensor a `seeded_tensor`. It must not outlive this.
  Environment filling(Environment environment);

  /// For a trace under `filling`: bindings that pass `check_bindings`. Scalars are drawn from their
  /// ranges, sizes being as large as they can be if `largest`. Tensors are drawn anew to suit their
  /// readers: rows that exist, positive values under a root, weights that keep a product near 1.
  Bindings bindings_for(const Trace& trace, bool largest);

 private:
  Random random_;
  std::set<std::string> unbound_;
};

}  // namespace logos
