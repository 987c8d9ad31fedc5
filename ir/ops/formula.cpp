#include "ir/ops/formula.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/body.h"
#include "ir/graph_builder.h"
#include "ir/ops/defining.h"
#include "ir/reference_body.h"

namespace logos {

using namespace reference;

namespace {

/// Whether the body reads the operand only at the result's own place, and in tiles of the result.
bool reads_in_place(const Graph& graph, const Node& node, size_t operand) {
  const TensorType& type = graph[node.operands[operand]].type;
  if (type.shape != node.type.shape) return false;
  return std::ranges::all_of(node.body->nodes, [&](const Node& part) {
    if (!part.is<op::Item>() || part.as<op::Item>().operand != static_cast<int>(operand))
      return !part.is<op::Fold>();
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (slot_of((*node.body)[part.operands[axis]]) != variable::of_axis(type.rank() - axis))
        return false;
    }
    return true;
  });
}

/// Indices that each run along a whole axis, as a Contract labels them.
struct Labelling {
  const Graph& graph;
  const Node& node;
  std::map<int, int> by_slot{};
  std::vector<Position> lengths{};

  void add(int slot, const Position& length) {
    by_slot[slot] = static_cast<int>(lengths.size());
    lengths.push_back(length);
  }

  /// Nothing unless the part is an Item whose indices are all such, and all different.
  std::optional<std::vector<int>> of(const Node& part) const {
    if (!part.is<op::Item>() || part.as<op::Item>().checked != 0) return std::nullopt;
    std::vector<int> labels;
    for (const Extent& extent : graph[source_of(part)].type.shape) {
      const auto label = by_slot.find(slot_of((*node.body)[part.operands[labels.size()]]));
      const bool is_whole = label != by_slot.end() && lengths[label->second] == extent.actual() &&
                            std::ranges::count(labels, label->second) == 0;
      if (!is_whole && extent.size != 1) return std::nullopt;
      labels.push_back(extent.size == 1 ? kNone : label->second);
    }
    return labels;
  }

  bool are_all_in(const std::vector<int>& labels) const {
    for (int label = 0; label < std::ssize(lengths); ++label) {
      if (lengths[label] != Position{1} && std::ranges::count(labels, label) == 0) return false;
    }
    return true;
  }

  NodeId source_of(const Node& item) const { return node.operands[item.as<op::Item>().operand]; }
};

}  // namespace

std::optional<NodeId> op::Formula::simplified(GraphBuilder& builder, const Node& node) const {
  const Graph& body = *node.body;
  const int rank = node.type.rank();
  Labelling labelling{builder.graph(), node};
  for (int axis = 0; axis < rank; ++axis)
    labelling.add(variable::of_axis(rank - axis), node.type.shape[axis].actual());
  const Node* term = &body[body.results[0].node];
  if (term->type.kind != node.type.kind) return std::nullopt;
  std::optional<Reduction> reduction;
  for (; term->is<Fold>(); term = &body[term->operands[2]]) {
    const auto& fold = term->as<Fold>();
    const Node& last = body[term->operands[1]];
    const Position length =
        last.is<RunTime>() ? last.as<RunTime>().value : Position{literal_of(last).value_or(0)};
    if (reduction.value_or(fold.reduction) != fold.reduction ||
        literal_of(body[term->operands[0]]) != 1)
      return std::nullopt;
    reduction = fold.reduction;
    labelling.add(fold.slot, length);
  }
  if (term->type.kind != node.type.kind) return std::nullopt;

  if (std::optional<std::vector<int>> labels = labelling.of(*term);
      labels && labelling.are_all_in(*labels)) {
    NodeId source = labelling.source_of(*term);
    Axes axes = 0;
    for (size_t axis = 0; axis < labels->size(); ++axis) {
      if ((*labels)[axis] < rank) continue;
      axes |= 1U << axis;
      (*labels)[axis] = kNone;
    }
    const TensorType type = reduced(builder.graph()[source].type, axes, node.type.kind);
    if (type.rank() == 0 || format_of(builder.graph(), source) == DType::Q8_0) return std::nullopt;
    if (reduction && axes != 0)
      source = builder.add({Reduce{*reduction, axes}, {source}, type, node.span});
    return builder.add(
        {permuting(type, node.type, *labels), {source}, node.type, node.span, node.name});
  }
  if (reduction != Reduction::Sum || !term->is<Map>() ||
      term->as<Map>().function != Pointwise::Multiply)
    return std::nullopt;
  const Node& left = body[term->operands[0]];
  const Node& right = body[term->operands[1]];
  const auto first = labelling.of(left);
  const auto second = labelling.of(right);
  if (!first || !second) return std::nullopt;
  std::vector<int> both = *first;
  both.insert(both.end(), second->begin(), second->end());
  if (!labelling.are_all_in(both)) return std::nullopt;
  return builder.add({Contract{{*first, *second}},
                      {labelling.source_of(left), labelling.source_of(right)},
                      node.type,
                      node.span,
                      node.name});
}

void op::Formula::verify(const Check& check) const {
  check.require(
      !check.node.operands.empty() && check.node.body && check.node.body->results.size() == 1,
      "it needs an operand, and a body of one result");
  check.require(check.type.kind == Kind::Real ||
                    (*check.node.body)[check.node.body->results[0].node].type.kind == Kind::Int,
                "its result is of the wrong kind");
}

Read op::Formula::reads(const Graph& graph, const Node& node, size_t operand) const {
  if (graph[node.operands[operand]].type.kind == Kind::Int) return {Read::Memory};
  return {reads_in_place(graph, node, operand) ? Read::Item : Read::Anywhere};
}

Tensor op::Formula::evaluate(Evaluation& at) const {
  Tensor out = at.zeros();
  Body body(at);
  const int rank = at.node.type.rank();
  for_each_place(at.shape(), [&](int64_t index, std::span<const int64_t> place) {
    // An index has just changed if all those after it have started again.
    for (int axis = rank - 1; axis >= 0; --axis) {
      body.set(variable::of_axis(rank - axis), place[axis] + 1);
      if (place[axis] != 0) break;
    }
    set_number(out, index, body.value_of(at.node.body->results[0].node));
  });
  return out;
}

std::string op::Item::attributes(const Node& /*node*/) const {
  return (operand == kNone ? " state" : fmt::format(" {}", operand)) +
         (checked != 0 ? fmt::format(" or {}", outside) : "");
}

void op::Item::verify(const Check& check) const {
  for (size_t index = 0; index < check.node.operands.size(); ++index) {
    check.require(check.operand(index).kind == Kind::Int, "an index is not Int");
  }
}

std::string_view op::Fold::name() const {
  return reduction == Reduction::Sum ? "sum_over" : "max_over";
}

std::string op::Fold::attributes(const Node& /*node*/) const { return fmt::format(" @{}", slot); }

void op::Fold::verify(const Check& check) const {
  check.takes(3);
  check.require(check.operand(0).kind == Kind::Int && check.operand(1).kind == Kind::Int &&
                    check.type.kind == check.kind_from_first(3) &&
                    slot >= variable::kFirstCounter && slot < variable::kCount,
                "it does not count through Ints");
}

std::string op::RunTime::attributes(const Node& /*node*/) const { return ' ' + to_string(value); }

void op::RunTime::verify(const Check& check) const { check.takes(0); }

bool op::RunTime::reads_a_scalar() const { return value.scalar != kNone; }

}  // namespace logos
