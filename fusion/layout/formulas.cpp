#include "fusion/layout/formulas.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/tiling.h"

namespace logos::layout {
namespace {

using enum Pointwise;

/// A window of fewer items does not pay for a copy.
constexpr int64_t kFewestTaps = 7;
constexpr int64_t kLongestStride = 8;

/// So many terms for each result pay for turning the operands.
constexpr int64_t kLongSum = 64;

int slot_for(const Node& node, int axis) { return variable::of_axis(node.type.rank() - axis); }

/// With the axes of length 1 too, before the others.
Order with_all_axes(const Shape& shape, const Order& order) {
  Order all;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!contains(order, axis)) all.push_back(axis);
  }
  all.insert(all.end(), order.begin(), order.end());
  return all;
}

/// Of each Int in the body that is arithmetic on bounded variables.
std::vector<Interval> intervals_in(const Node& node) {
  const Graph& body = *node.body;
  std::map<int, Interval> variables;
  for (int axis = 0; axis < node.type.rank(); ++axis)
    variables[slot_for(node, axis)] = Interval::of(1, node.type.shape[axis].size);
  for (const Node& part : body.nodes) {
    if (!part.is<op::Fold>()) continue;
    const auto first = literal_of(body[part.operands[0]]);
    const auto last = literal_of(body[part.operands[1]]);
    const Interval own = first && last ? Interval::of(*first, *last) : Interval{};
    Interval& all = variables.try_emplace(part.as<op::Fold>().slot, own).first->second;
    all = hull(all, own);
  }
  std::vector<Interval> intervals;
  for (const Node& part : body.nodes) {
    Interval own;
    if (part.is<op::Input>()) own = variables[slot_of(part)];
    if (part.is<op::Map, op::Number>() && part.type.kind == Kind::Int)
      own = bounds_of(body, part, [&](NodeId id) { return intervals[id]; });
    intervals.push_back(own);
  }
  return intervals;
}

/// How far the Item's index on x's last axis moves from one of the result's columns to the next.
Pace pace_along_memory(const Node& node, NodeId item, const Placed& x) {
  const Order results = usual_order(node.type.shape);
  if (results.empty() || x.order.empty()) return 0;
  return Tiling(*node.body, item, {{slot_for(node, results.back()), 1}}, Addressing::Any)
      .step((*node.body)[item].operands[x.order.back()]);
}

/// How many times an Item is read for each item of the result; 0 if that varies.
double taps_of(const Node& node, NodeId item) {
  const Graph& body = *node.body;
  const Variables read = variables_read(body)[item];
  double taps = 1;
  for (NodeId id = item; id < body.size(); ++id) {
    if (body[id].is<op::Fold>() && (read & only(body[id].as<op::Fold>().slot)) != 0)
      taps *= static_cast<double>(term_count(body, id).value_or(0));
  }
  return taps;
}

/// A copy of a tensor in which every window has room. If the windows stride along the last axis,
/// its items are dealt into that many planes, so that each tap reads neighbours.
struct Margins {
  std::vector<int64_t> before;
  Shape shape;
  int64_t planes;
};

std::optional<Margins> margins_for(const Node& node, NodeId id, const Placed& x) {
  const Graph& body = *node.body;
  const Node& item = body[id];
  const double taps = taps_of(node, id);
  const auto reads_it = [&](const Node& part) {
    return part.is<op::Item>() && part.as<op::Item>().operand == item.as<op::Item>().operand;
  };
  // A pool stays one kernel, which needs no temporary of its input's size.
  if (std::ranges::count_if(body.nodes, &Node::is<op::Item>) == 1) return std::nullopt;
  const int64_t stride = pace_along_memory(node, id, x).value_or(0);
  if (taps * static_cast<double>(node.type.items()) <
          2 * static_cast<double>(items_in(x.shape, x.order)) ||
      taps < kFewestTaps || stride < 1 || stride > kLongestStride || x.is_turned() ||
      std::ssize(x.shape) == kMostAxes || std::ranges::count_if(body.nodes, reads_it) > 1 ||
      !x.shape[x.order.back()].is_fixed() ||
      (stride == 1 && !has_axis(item.as<op::Item>().checked, x.order.back())))
    return std::nullopt;
  const std::vector<Interval> intervals = intervals_in(node);
  Margins margins{std::vector<int64_t>(x.shape.size()), x.shape, stride};
  for (int axis = 0; axis < std::ssize(x.shape); ++axis) {
    if (!has_axis(item.as<op::Item>().checked, axis)) continue;
    const Interval span = intervals[item.operands[axis]];
    const int64_t length = x.shape[axis].size;
    if (!x.shape[axis].is_fixed() || !span.is_within(1 - length, 2 * length)) return std::nullopt;
    margins.before[axis] = std::max<int64_t>(0, 1 - std::llround(span.low));
    margins.shape[axis].size =
        margins.before[axis] + std::max<int64_t>(length, std::llround(span.high));
  }
  return margins;
}

/// The planes come before the last two axes, which make the tiles.
ptrdiff_t place_of_planes(const Order& axes) {
  return std::max<ptrdiff_t>(0, std::ssize(axes) - 2);
}

/// `source` has the `axes` of a tensor, and the result has those and one for the planes.
NodeId copy_with_margins(Placer& placer, NodeId source, const Order& axes, const Margins& margins,
                         double outside) {
  const TensorType from = placer.graph()[source].type;
  TensorType type = TensorType::of(from.kind, merged_shape(margins.shape, one_run_each(axes)));
  type.shape.back().size = ceil_div(type.cols(), margins.planes);
  const ptrdiff_t plane = place_of_planes(axes);
  type.shape.insert(type.shape.begin() + plane, {margins.planes});
  Graph body;
  BodyBuilder build(body);
  op::Item item{.outside = outside};
  // The plane is looked up, or else tiles would be turned to run along so short an axis.
  std::vector<int64_t> planes(margins.planes);
  std::iota(planes.begin(), planes.end(), 1);
  const NodeId first = build.item({1}, Kind::Int, {build.axis(type, static_cast<int>(plane))});
  std::vector<NodeId> indices;
  for (int place = 0; place < from.rank(); ++place) {
    NodeId index = build.axis(type, place < plane ? place : place + 1);
    const bool is_last = place + 1 == from.rank();
    if (is_last) {
      index = build.map(
          Add, {build.map(Multiply, build.map(Subtract, index, 1), margins.planes), first});
    }
    if (is_last || margins.shape[axes[place]] != from.shape[place]) item.checked |= 1U << place;
    indices.push_back(build.map(Subtract, index, margins.before[axes[place]]));
  }
  return placer.add(op::Formula{}, {source, placer.table(planes, {{margins.planes}})}, type.shape,
                    type.kind, build.finish(build.item(item, type.kind, indices)));
}

void read_with_margins(BodyBuilder build, Node& item, const Order& axes, const Margins& margins) {
  std::get<op::Item>(item.op) = {item.as<op::Item>().operand};
  std::vector<NodeId>& indices = item.operands;
  for (size_t place = 0; place < axes.size(); ++place)
    indices[place] = build.map(Add, indices[place], margins.before[axes[place]]);
  NodeId plane = build.integer(1);
  if (margins.planes > 1) {
    const NodeId column = build.map(Subtract, indices.back(), 1);
    plane = build.map(Add, build.map(Modulo, column, margins.planes), 1);
    indices.back() = build.map(Add, build.map(FloorDivide, column, margins.planes), 1);
  }
  indices.insert(indices.begin() + place_of_planes(axes), plane);
}

Order order_following(const Node& node, const Node& lead, const Order& lead_order) {
  const std::vector<Variables> read = variables_read(*node.body);
  const auto place_of = [&](int axis) {
    int place = static_cast<int>(lead_order.size()) - 1;
    while (place >= 0 && (read[lead.operands[lead_order[place]]] & only(slot_for(node, axis))) == 0)
      --place;
    return place;
  };
  Order order = usual_order(node.type.shape);
  // If the last axis is summed, the result has no reason to turn.
  if (std::ranges::any_of(order,
                          [&](int axis) { return place_of(axis) + 1 == std::ssize(lead_order); }))
    std::ranges::stable_sort(order, {}, place_of);
  return order;
}

}  // namespace

bool wants_margins(const Node& node, NodeId item, const Placed& x) {
  return margins_for(node, item, x).has_value();
}

std::optional<Order> order_for_vectors(const Node& node, NodeId item, const Placed& x,
                                       bool is_wanted_turned) {
  const Graph& body = *node.body;
  const bool sums_into_few =
      node.type.cols() < kFewestColumns && node.type.cols() > 1 && taps_of(node, item) >= kLongSum;
  if (x.order.empty() || (!sums_into_few && (pace_along_memory(node, item, x) ||
                                             !(is_wanted_turned || taps_of(node, item) > 1))))
    return std::nullopt;
  for (size_t place = x.order.size() - 1; place-- > 0;) {
    const int axis = x.order[place];
    const int slot = slot_of(body[body[item].operands[axis]]);
    const auto is_its_own = [&](int result) { return slot == slot_for(node, result); };
    if (std::ranges::none_of(usual_order(node.type.shape), is_its_own) ||
        x.shape[axis].size < kFewestColumns || !x.shape[axis].is_fixed())
      continue;
    Order order = x.order;
    std::erase(order, axis);
    order.push_back(axis);
    return order;
  }
  return std::nullopt;
}

Placed formula_following(Placer& placer, const Node& node, NodeId lead,
                         const std::vector<Placed>& operands) {
  const Graph& body = *node.body;
  const auto& lead_item = body[lead].as<op::Item>();
  const Placed& leader = operands[lead_item.operand];
  const std::vector<Variables> read = variables_read(body);
  const Variables columns = read[body[lead].operands[leader.order.back()]];
  const std::optional<Margins> margins = margins_for(node, lead, leader);
  const bool rereads =
      has_fold(body) || node.type.items() > 2 * items_in(leader.shape, leader.order);

  std::vector<NodeId> sources;
  std::vector<Order> orders;
  for (int which = 0; which < std::ssize(operands); ++which) {
    const Placed& x = operands[which];
    const auto item = std::ranges::find_if(body.nodes, [&](const Node& part) {
      return part.is<op::Item>() && part.as<op::Item>().operand == which;
    });
    Order own = x.order;
    std::ranges::stable_partition(own, [&](int axis) {
      return item == body.nodes.end() || which == lead_item.operand || !leader.is_turned() ||
             (read[item->operands[axis]] & columns) == 0;
    });
    orders.push_back(with_all_axes(x.shape, own));
    const Shape shape = merged_shape(x.shape, one_run_each(orders.back()));
    NodeId source = placer.reordered(x, own).node;
    if (margins && which == lead_item.operand) {
      source = copy_with_margins(placer, placer.reshaped(source, shape), orders.back(), *margins,
                                 lead_item.outside);
      source = placer.viewed(source, placer.graph()[source].type.shape);
    } else {
      // A view has its operand stored, and not computed again for each read.
      const bool is_masked = item != body.nodes.end() && !own.empty() &&
                             has_axis(item->as<op::Item>().checked, own.back());
      source = (rereads || (is_masked && placer.graph()[source].is<op::Map>())) &&
                       x.shape.size() > 1 && !placer.graph()[source].is_leaf() &&
                       placer.graph()[source].type.kind == Kind::Real
                   ? placer.viewed(source, shape)
                   : placer.reshaped(source, shape);
    }
    sources.push_back(source);
  }

  const Order order = order_following(node, body[lead], leader.order);
  const Order all = with_all_axes(node.type.shape, order);
  Graph turned = rewritten(body, [&](Rewriter& out, NodeId id) {
    Node part = out.moved(id);
    if (auto* item = std::get_if<op::Item>(&part.op)) {
      const std::vector<NodeId> indices = std::exchange(part.operands, {});
      const Axes checked = std::exchange(item->checked, 0);
      const Order& axes = orders[item->operand];
      for (const int axis : axes) {
        if (has_axis(checked, axis)) item->checked |= 1U << part.operands.size();
        part.operands.push_back(indices[axis]);
      }
      if (margins && id == lead) read_with_margins(BodyBuilder(out.graph()), part, axes, *margins);
    }
    for (int axis = 0; axis < node.type.rank(); ++axis) {
      if (slot_of(body[id]) == slot_for(node, axis))
        std::get<op::Input>(part.op).slot = slot_for(node, place_in(all, axis));
    }
    return out.graph().add(std::move(part));
  });
  return {placer.add(op::Formula{}, sources, merged_shape(node.type.shape, one_run_each(all)),
                     node.type.kind, std::make_shared<const Graph>(std::move(turned))),
          node.type.shape, order};
}

}  // namespace logos::layout
