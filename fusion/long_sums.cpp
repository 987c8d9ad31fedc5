#include "fusion/long_sums.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/tiling.h"

namespace logos {
namespace {

using enum Pointwise;

/// A part with fewer terms would not pay for the launch that adds up the parts.
constexpr int64_t kLeastShare = 1 << 15;

/// Neighbouring results that one worker takes together, in its vectors or its warp.
constexpr int64_t kLanes = 32;

NodeId add_formula(GraphBuilder& builder, const Node& like, std::vector<NodeId> operands,
                   const TensorType& type, std::shared_ptr<const Graph> body) {
  // Not merged: each reader is to compute its own in place.
  return builder.graph().add(
      {op::Formula{}, std::move(operands), type, like.span, "", std::move(body)});
}

std::vector<NodeId> own_indices(BodyBuilder& add, const TensorType& type) {
  std::vector<NodeId> indices;
  for (int axis = 0; axis < type.rank(); ++axis) indices.push_back(add.axis(type, axis));
  return indices;
}

/// Returns the body with one fold limited to the part that the variable in `slot` selects.
std::shared_ptr<const Graph> with_share(const Graph& body, NodeId fold, int slot, int64_t share) {
  return std::make_shared<const Graph>(rewritten(body, [&](Rewriter& out, NodeId id) {
    if (id != fold) return out.copy(id);
    Node node = out.moved(id);
    BodyBuilder add(out.graph());
    const NodeId skipped = add.map(Multiply, add.map(Subtract, add.variable(slot), 1), share);
    node.operands[0] = add.map(Add, {skipped, node.operands[0]});
    node.operands[1] = add.map(Min, {add.map(Add, node.operands[0], share - 1), node.operands[1]});
    return out.graph().add(std::move(node));
  }));
}

int64_t most_terms(const Graph& graph, const Graph& body, NodeId fold) {
  const Node& last = body[body[fold].operands[1]];
  if (!last.is<op::RunTime>() || literal_of(body[body[fold].operands[0]]) != 1)
    return term_count(body, fold).value_or(0);
  const Position& count = last.as<op::RunTime>().value;
  return graph.scalars[count.scalar].max + count.offset;
}

std::optional<NodeId> split_fold(GraphBuilder& builder, const Node& node, const Graph& body,
                                 const Limits& limits) {
  const NodeId root = body.results[0].node;
  if (!body[root].is<op::Fold>() || body[root].type.kind != node.type.kind) return std::nullopt;
  const Nest nest = nest_at(body, root, {}, {}, Addressing::Any);
  const auto length = [&](NodeId fold) { return most_terms(builder.graph(), body, fold); };
  // The outermost fold that is long enough, so that each share reads one stretch of memory.
  std::vector<NodeId> folds = nest.folds;
  std::ranges::sort(folds, std::greater{});
  const auto outer =
      std::ranges::find_if(folds, [&](NodeId fold) { return length(fold) >= limits.workers; });
  const NodeId fold = outer != folds.end() ? *outer : std::ranges::max(folds, {}, length);
  auto work = static_cast<double>(node.type.items());
  for (const NodeId each : folds) work *= static_cast<double>(length(each));

  const int64_t tasks = node.type.rows() * ceil_div(node.type.cols(), kLanes);
  const auto affordable = static_cast<int64_t>(std::min(work / kLeastShare, 1e9));
  const int64_t parts = std::min({limits.workers / tasks, affordable, length(fold)});
  if (parts < 2) return std::nullopt;
  const int64_t share = ceil_div(length(fold), parts);

  TensorType partial = node.type;
  if (partial.rank() == 0) partial.shape.emplace_back();
  partial.shape.insert(partial.shape.begin(), {ceil_div(length(fold), share)});
  const NodeId shares =
      add_formula(builder, node, node.operands, partial,
                  with_share(body, fold, variable::of_axis(partial.rank()), share));
  Graph join;
  BodyBuilder add(join);
  std::vector<NodeId> indices = own_indices(add, node.type);
  if (indices.empty()) indices.push_back(add.integer(1));
  indices.insert(indices.begin(), add.variable(variable::kFirstCounter));
  const op::Fold over_shares{body[root].as<op::Fold>().reduction, variable::kFirstCounter};
  const NodeId total = add.fold(over_shares, node.type.kind, partial.shape[0],
                                add.item({}, node.type.kind, indices));
  return add_formula(builder, node, {shares}, node.type, add.finish(total));
}

/// Splits the axis into lanes that are scanned in parallel, each from the total of those before it.
std::optional<NodeId> split_scan(GraphBuilder& builder, const Node& node, const Limits& limits) {
  const auto [reduction, axis] = node.as<op::Scan>();
  const TensorType& type = node.type;
  const int64_t length = type.shape[axis].size;
  const int64_t lanes = limits.workers * kLanes;
  const int64_t others = type.items() / length;
  if (node.operands.size() > 1 || !type.shape[axis].is_fixed() || 2 * others >= lanes ||
      type.items() < 8 * kLeastShare || length < 4 * lanes)
    return std::nullopt;
  const auto share = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(length / lanes)));
  TensorType folded = type;
  folded.shape[axis] = {share};
  folded.shape.insert(folded.shape.begin() + axis, {ceil_div(length, share)});
  const Kind kind = builder.graph()[node.operands[0]].type.kind;
  const double nothing = reduction == op::Reduction::Sum ? 0
                         : kind == Kind::Int             ? -0x1p63
                                                         : -HUGE_VAL;

  const auto read = [&](NodeId source, const TensorType& as, const op::Item& item,
                        const auto& place) {
    Graph body;
    BodyBuilder add(body);
    std::vector<NodeId> indices = own_indices(add, as);
    place(add, indices);
    const NodeId value = add.item(item, builder.graph()[source].type.kind, indices);
    return add_formula(builder, node, {source}, as, add.finish(value));
  };
  const op::Item padded{.checked = 1U << axis, .outside = nothing};
  const auto in_lanes = [&, axis = axis] {
    return read(node.operands[0], folded, padded, [&](BodyBuilder& add, std::vector<NodeId>& at) {
      at[axis] =
          add.map(Add, {add.map(Multiply, add.map(Subtract, at[axis], 1), share), at[axis + 1]});
      at.erase(at.begin() + axis + 1);
    });
  };
  const TensorType column = reduced(folded, 2U << axis, type.kind);
  const NodeId totals =
      builder.add({op::Reduce{reduction, 2U << axis}, {in_lanes()}, column, node.span});
  const NodeId ends = builder.add({op::Scan{reduction, axis}, {totals}, column, node.span});
  const NodeId starts =
      read(ends, column, padded, [axis = axis](BodyBuilder& add, std::vector<NodeId>& at) {
        at[axis] = add.map(Subtract, at[axis], 1);
      });
  const NodeId scanned =
      builder.add({op::Scan{reduction, axis + 1}, {in_lanes(), starts}, folded, node.span});
  return read(scanned, type, {}, [&, axis = axis](BodyBuilder& add, std::vector<NodeId>& at) {
    const NodeId from_zero = add.map(Subtract, at[axis], 1);
    at[axis] = add.map(Add, add.map(Modulo, from_zero, share), 1);
    at.insert(at.begin() + axis, add.map(Add, add.map(FloorDivide, from_zero, share), 1));
  });
}

}  // namespace

std::optional<NodeId> split_for_workers(GraphBuilder& builder, const Node& node,
                                        const Limits& limits) {
  if (limits.workers == 1 || !limits.has_any_addressing || node.type.rank() >= kMostAxes)
    return std::nullopt;
  if (node.is<op::Scan>()) return split_scan(builder, node, limits);
  if (const auto* reduce = std::get_if<op::Reduce>(&node.op))
    return split_fold(builder, node, *reduce->formula(builder.graph(), node), limits);
  return is_its_body(node) ? split_fold(builder, node, *node.body, limits) : std::nullopt;
}

}  // namespace logos
