#include "ir/ops/norm.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

double mean_of(const Vector& x) { return sum_of(x) / static_cast<double>(x.size()); }

void softmax(Vector& x) {
  const double max = max_of(x);
  for (double& value : x) value = std::exp(value - max);
  divide(x, sum_of(x));
}

void norm(const op::Norm& norm, Operands operands, Tensor& out) {
  for (int64_t segment = 0; segment < out.size() / norm.segment; ++segment) {
    Vector x = read(operands[0], 0, segment, norm.segment);
    switch (norm.kind) {
      case op::NormKind::Layer: {
        const double mean = mean_of(x);
        for (double& value : x) value -= mean;
        [[fallthrough]];
      }
      case op::NormKind::Rms: rms_normalize(x, norm.epsilon); break;
      case op::NormKind::L2: divide(x, std::sqrt(dot(x, x) + norm.epsilon)); break;
      case op::NormKind::Softmax: softmax(x); break;
    }
    for (int64_t i = 0; i < norm.segment; ++i) {
      if (operands.size() > 1) x[i] *= operands[1].real_at(i);
      if (operands.size() > 2) x[i] += operands[2].real_at(i);
    }
    write(out, 0, segment, x);
  }
}

}  // namespace

std::string_view op::Norm::name() const {
  constexpr std::array<std::string_view, 4> kNames{"rmsnorm", "layernorm", "l2norm", "softmax"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string op::Norm::attributes(const Node& /*node*/) const {
  return fmt::format(" segment={} epsilon={}", segment, epsilon);
}

void op::Norm::verify(const Check& check) const {
  check.takes(1, 3);
  check.gives(Kind::Real, check.operand(0), check.operand(0).cols());
  check.require(divides(segment, check.type.cols()), "its segment does not divide its width");
  for (size_t index = 1; index < check.node.operands.size(); ++index) {
    check.require(check.operand(index).is_one_row() && check.operand(index).cols() == segment,
                  "a weight or bias is not 1 by segment");
  }
}

Read op::Norm::reads(const Graph& /*graph*/, const Node& node, size_t operand) const {
  return operand == 0 ? Read{Read::Segment, /*is_in_own_row=*/true, node.type.cols() / segment}
                      : Read{Read::Anywhere};
}

Tensor op::Norm::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  norm({kind, std::min(segment, out.cols()), epsilon}, at.in, out);
  return out;
}

}  // namespace logos
