#include "ir/ops/reduce.h"

#include <fmt/format.h>

#include "ir/body.h"
#include "ir/graph_builder.h"
#include "ir/ops/defining.h"

namespace logos {

using namespace reference;
using op::Reduce;

std::string_view op::Reduce::name() const {
  return reduction == Reduction::Sum ? "row_sum" : "row_max";
}

std::string op::Reduce::attributes(const Node& node) const {
  return is_along_rows(node.type) ? "" : fmt::format(" axes={:b}", axes);
}

void op::Reduce::verify(const Check& check) const {
  check.takes(1);
  check.require(axes != 0 && axes < 1U << check.operand(0).rank(),
                "it names no axes of its operand");
  check.require(check.type == reduced(check.operand(0), axes, check.kind_from_first(1)),
                "its result has the wrong type");
}

Read op::Reduce::reads(const Graph& /*graph*/, const Node& node, size_t /*operand*/) const {
  return is_along_rows(node.type) ? Read{Read::Segment, /*is_in_own_row=*/true}
                                  : Read{Read::Anywhere};
}

Tensor op::Reduce::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  const Kind kind = at.node.type.kind;
  for (int64_t index = 0; index < out.size(); ++index)
    set_number(out, index, identity_of(reduction));
  const std::vector<int64_t> strides = strides_in(at.shape());
  for_each_place(at.operand(0).actual_shape(at.scalars),
                 [&](int64_t index, std::span<const int64_t> place) {
                   const int64_t target = offset_of(place, strides);
                   set_number(out, target,
                              apply(info(function_of(reduction)), kind,
                                    {number_at(out, target), number_at(at.in[0], index)}));
                 });
  return out;
}

Interval op::Reduce::bounds(const Graph& /*graph*/, const Node& node, const BoundsOf& of) const {
  return reduction == Reduction::Max ? of(node.operands[0]) : Interval{};
}

std::optional<NodeId> op::Reduce::simplified(GraphBuilder& builder, const Node& node) const {
  // Reducing first leaves fewer items to move, and reads them in the order of memory.
  const Graph& graph = builder.graph();
  const auto order = permutation_of(graph, graph[node.operands[0]]);
  if (!order || graph[node.operands[0]].as<View>().map.empty()) return std::nullopt;
  const NodeId source = graph[node.operands[0]].operands[0];
  Axes before = 0;
  std::vector<int> kept = *order;
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    if (kept[axis] == kNone || !has_axis(axes, kept[axis])) continue;
    before |= 1U << axis;
    kept[axis] = kNone;
  }
  if (before == 0) return std::nullopt;
  const TensorType type = reduced(graph[source].type, before, node.type.kind);
  const NodeId total = builder.add({Reduce{reduction, before}, {source}, type, node.span});
  return builder.add({permuting(type, node.type, kept), {total}, node.type, node.span, node.name});
}

std::shared_ptr<const Graph> Reduce::formula(const Graph& graph, const Node& node) const {
  const TensorType& from = graph[node.operands[0]].type;
  Graph body;
  BodyBuilder add(body);
  std::vector<NodeId> indices;
  for (int axis = 0; axis < from.rank(); ++axis) {
    indices.push_back(has_axis(axes, axis) ? add.variable(variable::kFirstCounter + axis)
                                           : add.axis(node.type, axis));
  }
  NodeId total = add.item({}, from.kind, indices);
  for (int axis = from.rank() - 1; axis >= 0; --axis) {
    if (!has_axis(axes, axis)) continue;
    total = add.fold({reduction, variable::kFirstCounter + axis}, node.type.kind, from.shape[axis],
                     total);
  }
  return add.finish(total);
}

std::shared_ptr<const Graph> Reduce::body(const Graph& graph, const Node& node) const {
  return is_along_rows(node.type) ? nullptr : formula(graph, node);
}

TensorType reduced(const TensorType& type, Axes axes, Kind kind) {
  TensorType result = with_kind(type, kind);
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (has_axis(axes, axis)) result.shape[axis] = {};
  }
  return result;
}

}  // namespace logos
