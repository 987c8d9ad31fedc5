// The Walsh-Hadamard transform.
#pragma once

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// (x, matrix). The orthonormal Walsh-Hadamard transform of each run of n columns, which is its own
/// inverse. `matrix` is the Constant that `hadamard_matrix(n)` gives.
struct Hadamard {
  std::string_view name() const { return "hadamard"; }
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace op

/// n by n, for n a power of two.
Tensor hadamard_matrix(int64_t n);

}  // namespace logos
