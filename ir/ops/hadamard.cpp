#include "ir/ops/hadamard.h"

#include <bit>
#include <cmath>

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

void hadamard(const Tensor& x, int64_t size, Tensor& out) {
  for (int64_t row = 0; row < out.rows(); ++row) {
    for (int64_t part = 0; part < out.cols() / size; ++part) {
      Vector values = read(x, row, part, size);
      for (int64_t gap = 1; gap < size; gap *= 2) {
        for (int64_t low = 0; low < size; ++low) {
          if ((low & gap) != 0) continue;
          const double difference = values[low] - values[low + gap];
          values[low] += values[low + gap];
          values[low + gap] = difference;
        }
      }
      divide(values, std::sqrt(static_cast<double>(size)));
      write(out, row, part, values);
    }
  }
}

}  // namespace

void op::Hadamard::verify(const Check& check) const {
  check.takes(2);
  check.gives(Kind::Real, check.operand(0), check.operand(0).cols());
  const int64_t n = check.operand(1).cols();
  check.require(has_shape(check.operand(1), n, n) &&
                    std::has_single_bit(static_cast<uint64_t>(n)) && divides(n, check.type.cols()),
                "its matrix does not fit its width");
}

Read op::Hadamard::reads(const Graph& graph, const Node& node, size_t operand) const {
  if (operand == 1) return {Read::Memory};
  return {Read::Run, /*is_in_own_row=*/true,
          node.type.cols() / graph[node.operands[1]].type.cols()};
}

Tensor op::Hadamard::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  hadamard(at.in[0], at.in[1].cols(), out);
  return out;
}

Tensor hadamard_matrix(int64_t n) {
  Tensor matrix(DType::F64, n, n);
  const double magnitude = 1 / std::sqrt(static_cast<double>(n));
  for (int64_t index = 0; index < n * n; ++index) {
    const int shared_bits = std::popcount(static_cast<uint64_t>(index / n & index % n));
    matrix.set_real(index, shared_bits % 2 == 0 ? magnitude : -magnitude);
  }
  return matrix;
}

}  // namespace logos
