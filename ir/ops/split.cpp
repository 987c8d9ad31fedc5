#include "ir/ops/split.h"

#include <fmt/format.h>

#include "ir/ops/defining.h"

namespace logos {

std::string op::Split::attributes(const Node& /*node*/) const {
  return fmt::format(" axis={} unit={}", axis, unit);
}

void op::Split::verify(const Check& check) const {
  check.takes(1);
  check.require(unit >= 1, "its unit is empty");
}

Tensor op::Split::evaluate(Evaluation& at) const { return at.in[0]; }

}  // namespace logos
