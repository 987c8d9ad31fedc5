#include "fusion/layout/windows.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace logos::layout {
namespace {

/// An index is tried at every value of its variables, if there are no more than this.
constexpr int64_t kMostTrials = 1 << 22;
constexpr int64_t kLongestPeriod = 64;

/// An index that is arithmetic on variables alone.
class Index {
 public:
  Index(const Graph& body, NodeId root) : body_(body), values_(body.nodes.size()) {
    const std::vector<bool> needed = needed_for(body, {root});
    for (NodeId id = 0; id <= root; ++id) {
      if (needed[id]) parts_.push_back(id);
    }
  }

  bool is_arithmetic() const {
    return std::ranges::all_of(parts_, [&](NodeId id) {
      return body_[id].is<op::Input, op::Number, op::Map>() && body_[id].type.kind == Kind::Int;
    });
  }

  /// After which its divisions repeat.
  int64_t period() const {
    int64_t period = 1;
    for (const NodeId id : parts_) {
      const auto* map = std::get_if<op::Map>(&body_[id].op);
      if (map == nullptr || period > kLongestPeriod ||
          (map->function != Pointwise::FloorDivide && map->function != Pointwise::Modulo))
        continue;
      const int64_t divisor = literal_of(body_[body_[id].operands[1]]).value_or(1);
      period = std::lcm(period, std::min(divisor, kLongestPeriod + 1));
    }
    return period;
  }

  /// From 0, as are the values of its two variables. Any other has only one value.
  int64_t at(int slot, int64_t value, int other_slot, int64_t other_value) {
    for (const NodeId id : parts_) {
      const Node& node = body_[id];
      if (const auto* map = std::get_if<op::Map>(&node.op)) {
        std::array<int64_t, 3> x{};
        for (size_t which = 0; which < node.operands.size(); ++which)
          x.at(which) = values_[node.operands[which]];
        values_[id] = info(map->function).integer({x[0], x[1], x[2]});
      } else if (const auto* input = std::get_if<op::Input>(&node.op)) {
        values_[id] = 1 + (input->slot == slot         ? value
                           : input->slot == other_slot ? other_value
                                                       : 0);
      } else {
        values_[id] = node.as<op::Number>().integer;
      }
    }
    return values_[parts_.back()] - 1;
  }

 private:
  const Graph& body_;
  std::vector<NodeId> parts_;
  std::vector<int64_t> values_;
};

/// One with more than one value.
struct Variable {
  int slot = kNone;
  Extent extent{};
  int axis = kNone;  ///< The result's; kNone for a counter.
};

class Finder {
 public:
  Finder(const Graph& body, const TensorType& result, std::vector<TensorType> operands)
      : body_(body), result_(result), operands_(std::move(operands)), read_(variables_read(body)) {}

  std::vector<WindowedProduct> run() && {
    for (const int axis : usual_order(result_.shape)) {
      variables_.push_back({variable::of_axis(result_.rank() - axis), result_.shape[axis], axis});
    }
    NodeId term = body_.results[0].node;
    for (; body_[term].is<op::Fold>(); term = body_[term].operands[2]) {
      const auto& fold = body_[term].as<op::Fold>();
      const int64_t count = term_count(body_, term).value_or(0);
      if (fold.reduction != op::Reduction::Sum || count < 1 ||
          literal_of(body_[body_[term].operands[0]]) != 1)
        return {};
      if (count > 1) variables_.push_back({fold.slot, {count}});
    }
    const Node& product = body_[term];
    const auto is_factor = [&](NodeId id) {
      const auto* item = std::get_if<op::Item>(&body_[id].op);
      return item != nullptr && item->outside == 0 && operands_[item->operand].kind == Kind::Real;
    };
    if (!product.is<op::Map>() || product.as<op::Map>().function != Pointwise::Multiply ||
        !std::ranges::all_of(product.operands, is_factor))
      return {};
    std::vector<WindowedProduct> ways;
    for (const size_t side : {0, 1}) {
      if (auto way = as_product(product.operands[side], product.operands[1 - side]))
        ways.push_back(std::move(*way));
    }
    return ways;
  }

 private:
  size_t operand_of(NodeId item) const { return body_[item].as<op::Item>().operand; }
  const Shape& shape_of(NodeId item) const { return operands_[operand_of(item)].shape; }

  /// For each index, its variable of the result and its counter. Nothing if one has more than
  /// those, or if two share one.
  std::optional<std::vector<std::pair<Variable, Variable>>> variables_of(NodeId item) const {
    std::vector<std::pair<Variable, Variable>> all;
    Variables seen = 0;
    for (const NodeId index : body_[item].operands) {
      auto& [place, counter] = all.emplace_back();
      for (const Variable& each : variables_) {
        if ((read_[index] & only(each.slot)) == 0) continue;
        Variable& own = each.axis != kNone ? place : counter;
        if (own.slot != kNone || (seen & only(each.slot)) != 0) return std::nullopt;
        own = each;
        seen |= only(each.slot);
      }
    }
    return all;
  }

  std::optional<Sweep> sweep_of(NodeId id, const Extent& extent, const Variable& place,
                                const Variable& counter) const {
    Index index(body_, id);
    const int64_t length = place.extent.size;
    const int64_t taps = counter.extent.size;
    if (!index.is_arithmetic() || length > kMostTrials / taps) return std::nullopt;
    Sweep sweep{.axis = place.axis};
    // Over a single item, each place is a phase, which has only the tap that meets it.
    sweep.period = extent.size == 1 ? length : std::min(index.period(), length);
    if (sweep.period > kLongestPeriod) return std::nullopt;
    sweep.count = ceil_div(length, sweep.period);
    std::optional<int64_t> step;
    std::vector<int64_t> found(sweep.count);
    for (int64_t phase = 0; phase < sweep.period; ++phase) {
      std::vector<Sweep::Tap>& own = sweep.phases.emplace_back();
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t q = 0; q < sweep.count; ++q)
          found[q] = index.at(place.slot, q * sweep.period + phase, counter.slot, tap);
        if (std::ranges::none_of(found, [&](int64_t at) { return at >= 0 && at < extent.size; }))
          continue;
        if (std::ranges::any_of(found, [&](int64_t at) {
              return at < -kMostTrials || at > extent.size + kMostTrials;
            }))
          return std::nullopt;
        for (int64_t q = 1; q < sweep.count; ++q) {
          if (!step) step = found[q] - found[q - 1];
          if (step != found[q] - found[q - 1]) return std::nullopt;
        }
        own.push_back({tap, found[0]});
      }
    }
    sweep.step = step.value_or(0);
    if (std::ranges::all_of(sweep.phases, &std::vector<Sweep::Tap>::empty)) return std::nullopt;
    return sweep;
  }

  std::optional<WindowedProduct> as_product(NodeId windowed, NodeId matrix) const {
    const auto left = variables_of(windowed);
    const auto right = variables_of(matrix);
    if (!left || !right) return std::nullopt;
    for (const Variable& each : variables_) {
      const bool is_left = (read_[windowed] & only(each.slot)) != 0;
      const bool is_right = (read_[matrix] & only(each.slot)) != 0;
      if (each.axis == kNone ? !(is_left && is_right) : !(is_left || is_right)) return std::nullopt;
    }
    WindowedProduct product{operand_of(windowed), operand_of(matrix), {}, {}};
    std::map<int, int> summed_axes{{kNone, kNone}};
    for (int axis = 0; axis < std::ssize(*right); ++axis) {
      const auto& [place, counter] = (*right)[axis];
      const Extent& extent = shape_of(matrix)[axis];
      const auto sweep = sweep_of(body_[matrix].operands[axis], extent, place, counter);
      if (!sweep || !extent.is_fixed() || !place.extent.is_fixed() ||
          place.extent.size * counter.extent.size != extent.size || !sweep->is_plain(extent.size))
        return std::nullopt;
      product.result_axes.push_back(place.axis);
      if (counter.slot != kNone) summed_axes[counter.slot] = axis;
    }
    for (size_t axis = 0; axis < left->size(); ++axis) {
      const auto& [place, counter] = (*left)[axis];
      const Extent& extent = shape_of(windowed)[axis];
      auto sweep = sweep_of(body_[windowed].operands[axis], extent, place, counter);
      if (!sweep) return std::nullopt;
      sweep->summed_axis = summed_axes.at(counter.slot);
      const bool must_be_plain = !extent.is_fixed() || !place.extent.is_fixed() ||
                                 (place.axis != kNone && contains(product.result_axes, place.axis));
      if (must_be_plain &&
          (extent != place.extent || counter.slot != kNone || !sweep->is_plain(extent.size)))
        return std::nullopt;
      product.sweeps.push_back(std::move(*sweep));
    }
    return product;
  }

  const Graph& body_;
  const TensorType& result_;
  std::vector<TensorType> operands_;
  std::vector<Variables> read_;
  std::vector<Variable> variables_;
};

}  // namespace

std::pair<int64_t, int64_t> Sweep::span() const {
  std::pair<int64_t, int64_t> ends{INT64_MAX, INT64_MIN};
  for (const std::vector<Tap>& taps : phases) {
    for (const Tap& tap : taps) {
      const int64_t last = tap.offset + step * (count - 1);
      ends = {std::min({ends.first, tap.offset, last}), std::max({ends.second, tap.offset, last})};
    }
  }
  return ends;
}

bool Sweep::is_plain(int64_t length) const {
  if (period != 1) return false;
  const std::vector<Tap>& taps = phases[0];
  if (count > 1) return count == length && step == 1 && taps.size() == 1 && taps[0].offset == 0;
  return std::ssize(taps) == length &&
         std::ranges::all_of(taps, [](const Tap& tap) { return tap.offset == tap.counter; });
}

bool WindowedProduct::is_shared(int axis) const {
  return axis != kNone && contains(result_axes, axis) &&
         std::ranges::find(sweeps, axis, &Sweep::axis) != sweeps.end();
}

std::vector<WindowedProduct> windowed_products(const Graph& graph, const Node& node) {
  if (!node.is<op::Formula, op::Contract>() || !node.body->nodes.back().is<op::Fold>()) return {};
  std::vector<TensorType> operands;
  for (const NodeId operand : node.operands) operands.push_back(graph[operand].type);
  return Finder(*node.body, node.type, operands).run();
}

std::optional<SpelledWindows> spelled_windows(const Graph& graph, const Node& node) {
  if (!node.is<op::Matmul>() || node.operands.size() > 2 || node.as<op::Matmul>().heads > 1 ||
      !is_view(graph[node.operands[0]], op::View::Form::Reshape))
    return std::nullopt;
  const Node& windows = graph[graph[node.operands[0]].operands[0]];
  const int last = node.type.rank() - 1;
  if (!windows.is<op::Formula>() || windows.operands.size() > 1 || windows.type.rank() < last + 2 ||
      !std::ranges::equal(node.type.leading(), std::span(windows.type.shape).first(last)) ||
      has_fold(*windows.body))
    return std::nullopt;

  // It is written again as one sum, whose counters are the axes of a window.
  const auto slot_for = [&](int axis) {
    return axis < last ? variable::of_axis(last + 1 - axis) : variable::kFirstCounter + axis;
  };
  Graph body = *windows.body;
  for (Node& part : body.nodes) {
    const int slot = slot_of(part);
    for (int axis = 0; axis < windows.type.rank(); ++axis) {
      if (slot == variable::of_axis(windows.type.rank() - axis))
        std::get<op::Input>(part.op).slot = slot_for(axis);
    }
  }
  BodyBuilder build(body);
  Shape matrix(windows.type.shape.begin() + last, windows.type.shape.end());
  std::vector<NodeId> indices;
  for (int axis = last; axis < windows.type.rank(); ++axis)
    indices.push_back(build.variable(slot_for(axis)));
  const ptrdiff_t place = node.as<op::Matmul>().out_by_in ? 0 : std::ssize(matrix);
  matrix.insert(matrix.begin() + place, node.type.shape.back());
  indices.insert(indices.begin() + place, build.axis(node.type, last));
  if (std::ssize(matrix) > kMostAxes) return std::nullopt;
  const NodeId weight = build.item({1}, Kind::Real, indices);
  NodeId sum = build.map(Pointwise::Multiply, {body.results[0].node, weight});
  for (int axis = last; axis < windows.type.rank(); ++axis)
    sum =
        build.fold({op::Reduction::Sum, slot_for(axis)}, Kind::Real, windows.type.shape[axis], sum);
  body.results[0].node = sum;

  const TensorType weights = TensorType::of(graph[node.operands[1]].type.kind, matrix);
  const auto ways = Finder(body, node.type, {graph[windows.operands[0]].type, weights}).run();
  if (ways.empty() || ways[0].matrix != 1) return std::nullopt;
  return SpelledWindows{windows.operands[0], matrix, ways[0]};
}

}  // namespace logos::layout
