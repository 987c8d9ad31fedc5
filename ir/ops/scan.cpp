#include "ir/ops/scan.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/graph_builder.h"
#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

std::string_view op::Scan::name() const {
  return reduction == Reduction::Sum ? "running_sum" : "running_max";
}

std::string op::Scan::attributes(const Node& /*node*/) const {
  return fmt::format(" axis={}", axis);
}

void op::Scan::verify(const Check& check) const {
  check.takes(1, 2);
  check.require(axis >= 0 && axis < check.type.rank(), "it names no axis");
  check.require(
      check.type == with_kind(check.operand(0), check.kind_from_first(check.node.operands.size())),
      "its result has the wrong type");
  check.require(check.node.operands.size() == 1 ||
                    check.operand(1).shape == reduced(check.type, 1U << axis, {}).shape,
                "its start has the wrong shape");
}

Read op::Scan::reads(const Graph& /*graph*/, const Node& /*node*/, size_t /*operand*/) const {
  return {Read::Anywhere};
}

std::optional<NodeId> op::Scan::simplified(GraphBuilder& builder, const Node& node) const {
  // Scanning first reads the items in the order of memory, and may bring two transposes together.
  const Node moved = builder.graph()[node.operands[0]];
  const auto order = permutation_of(builder.graph(), moved);
  if (!order || moved.as<View>().map.empty() || node.operands.size() > 1) return std::nullopt;
  const auto before = std::ranges::find(*order, axis);
  if (before == order->end()) return std::nullopt;
  const TensorType type = with_kind(builder.graph()[moved.operands[0]].type, node.type.kind);
  const NodeId running = builder.add({Scan{reduction, static_cast<int>(before - order->begin())},
                                      moved.operands, type, node.span});
  return builder.add({moved.op, {running}, node.type, node.span, node.name});
}

Tensor op::Scan::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  const std::vector<int64_t> strides = strides_in(at.shape());
  const std::vector<int64_t> of_start = at.strides_of(at.in.size() - 1);
  for_each_place(at.shape(), [&](int64_t index, std::span<const int64_t> place) {
    reference::Number before = identity_of(reduction);
    if (place[axis] > 0) {
      before = number_at(out, index - strides[axis]);
    } else if (at.in.size() > 1) {
      before = number_at(at.in[1], offset_of(place, of_start));
    }
    set_number(out, index,
               apply(info(function_of(reduction)), at.node.type.kind,
                     {before, number_at(at.in[0], index)}));
  });
  return out;
}

}  // namespace logos
