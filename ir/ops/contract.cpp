#include "ir/ops/contract.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "ir/body.h"
#include "ir/graph_builder.h"
#include "ir/ops/defining.h"

namespace logos {

using namespace reference;

namespace {

using op::Contract;

/// By label.
Shape extents_of(const Contract& contract, const Graph& graph, const Node& node) {
  Shape all = node.type.shape;
  for (size_t side = 0; side < 2; ++side) {
    for (size_t axis = 0; axis < contract.labels.at(side).size(); ++axis) {
      const int label = contract.labels.at(side)[axis];
      if (label < node.type.rank()) continue;
      if (label >= std::ssize(all)) all.resize(label + 1);
      all[label] = graph[node.operands[side]].type.shape[axis];
    }
  }
  return all;
}

/// If every row of one side meets the same fixed matrix, which can then be packed and quantized.
std::optional<op::Matmul> as_matmul(const Contract& contract, const Graph& graph, const Node& node,
                                    size_t weight) {
  const int last = node.type.rank() - 1;
  const TensorType& x = graph[node.operands[1 - weight]].type;
  const std::vector<int>& rows = contract.labels.at(1 - weight);
  if (last < 0 || x.rank() != node.type.rank() || !x.has_rows_of(node.type) ||
      rows.back() <= last || !graph[node.operands[weight]].type.is_fixed()) {
    return std::nullopt;
  }
  for (int axis = 0; axis < last; ++axis) {
    if (rows[axis] != axis && x.shape[axis].size != 1) return std::nullopt;
  }
  const std::vector<int>& own = contract.labels.at(weight);
  if (own == std::vector{rows.back(), last}) return op::Matmul{};
  if (own == std::vector{last, rows.back()}) return op::Matmul{.out_by_in = true};
  return std::nullopt;
}

}  // namespace

std::string op::Contract::attributes(const Node& /*node*/) const {
  return fmt::format(" [{}] [{}]", fmt::join(labels[0], ","), fmt::join(labels[1], ","));
}

void op::Contract::verify(const Check& check) const {
  check.takes(2);
  check.require(check.type.kind == check.kind_from_first(2), "its result is of the wrong kind");
  for (size_t side = 0; side < 2; ++side) {
    check.require(std::ssize(labels.at(side)) == check.operand(side).rank(),
                  "it needs a label for each axis");
  }
  const Shape all = extents_of(*this, check.graph, check.node);
  for (size_t side = 0; side < 2; ++side) {
    for (int axis = 0; axis < check.operand(side).rank(); ++axis) {
      const int label = labels.at(side)[axis];
      check.require(check.operand(side).shape[axis] == (label == kNone ? Extent{} : all[label]),
                    "axes with one label differ");
    }
  }
}

Read op::Contract::reads(const Graph& /*graph*/, const Node& /*node*/, size_t /*operand*/) const {
  return {Read::Anywhere};
}

Tensor op::Contract::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  const std::vector<int64_t> all =
      TensorType::of({}, extents_of(*this, at.graph, at.node)).actual_shape(at.scalars);
  std::array<std::vector<int64_t>, 3> strides{
      std::vector<int64_t>(all.size()), std::vector<int64_t>(all.size()), strides_in(at.shape())};
  strides[2].resize(all.size());
  for (size_t side = 0; side < 2; ++side) {
    const std::vector<int64_t> own = strides_in(at.operand(side).actual_shape(at.scalars));
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (labels.at(side)[axis] != kNone) strides.at(side)[labels.at(side)[axis]] += own[axis];
    }
  }
  const Kind kind = at.node.type.kind;
  for_each_place(all, [&](int64_t /*index*/, std::span<const int64_t> place) {
    const auto item = [&](size_t side) {
      return number_at(at.in[side], offset_of(place, strides.at(side)));
    };
    const reference::Number product = apply(info(Pointwise::Multiply), kind, {item(0), item(1)});
    const int64_t target = offset_of(place, strides[2]);
    set_number(out, target, apply(info(Pointwise::Add), kind, {number_at(out, target), product}));
  });
  return out;
}

std::optional<NodeId> op::Contract::simplified(GraphBuilder& builder, const Node& node) const {
  const Graph& graph = builder.graph();
  for (size_t side = 0; side < 2; ++side) {
    const auto order = permutation_of(graph, graph[node.operands[side]]);
    if (!order) continue;
    // An operand's axes are reordered by reordering their labels.
    Node next = node;
    std::vector<int>& own = std::get<Contract>(next.op).labels.at(side);
    own = *order;
    for (int& label : own) label = label == kNone ? kNone : labels.at(side)[label];
    next.operands[side] = graph[node.operands[side]].operands[0];
    return builder.add(std::move(next));
  }
  for (const size_t weight : {1, 0}) {
    if (const auto matmul = as_matmul(*this, graph, node, weight)) {
      return builder.add({*matmul,
                          {node.operands[1 - weight], node.operands[weight]},
                          node.type,
                          node.span,
                          node.name});
    }
  }
  return std::nullopt;
}

std::shared_ptr<const Graph> Contract::body(const Graph& graph, const Node& node) const {
  const Shape all = extents_of(*this, graph, node);
  const int rank = node.type.rank();
  Graph body;
  BodyBuilder add(body);
  std::vector<NodeId> factors;
  for (int side = 0; side < 2; ++side) {
    std::vector<NodeId> indices;
    for (const int label : labels.at(side)) {
      indices.push_back(label == kNone ? add.integer(1)
                        : label < rank ? add.axis(node.type, label)
                                       : add.variable(variable::kFirstCounter + label));
    }
    factors.push_back(add.item({side}, graph[node.operands[side]].type.kind, indices));
  }
  NodeId total = add.map(Pointwise::Multiply, factors);
  for (auto label = static_cast<int>(all.size()) - 1; label >= rank; --label) {
    total = add.fold({Reduction::Sum, variable::kFirstCounter + label}, node.type.kind, all[label],
                     total);
  }
  return add.finish(total);
}

}  // namespace logos
