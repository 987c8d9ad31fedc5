#include "ir/tiling.h"

#include <algorithm>

namespace logos {
namespace {

using enum Pointwise;

/// Steps and offsets stay far from where an Int wraps.
constexpr int64_t kLargestFactor = int64_t{1} << 30;

/// A run that is shorter would waste more of a vector than a gather costs.
constexpr int64_t kShortestRun = 4;

constexpr int64_t kStridedCost = 4;
constexpr int64_t kGatheredCost = 8;

std::optional<int64_t> small_number(const Node& node) {
  const std::optional<int64_t> value = literal_of(node);
  return value && *value >= -kLargestFactor && *value <= kLargestFactor ? value : std::nullopt;
}

/// An Int that is `offset` plus some multiple of `unit`.
struct Congruence {
  int64_t offset = 0;
  int64_t unit = 0;
};

/// Of a sum whose moving variable is 1, as it is at the start of a run. Nothing if it moves by way
/// of anything but sums and fixed multiples.
std::optional<Congruence> at_start(const Graph& body, NodeId id, const std::vector<Variables>& read,
                                   Variables moving, int depth = 0) {
  constexpr int kDeepest = 12;
  const Node& node = body[id];
  const bool moves = (read[id] & moving) != 0;
  if (const auto number = small_number(node)) return Congruence{*number};
  if (node.is<op::Input>()) return moves ? Congruence{1} : Congruence{0, 1};
  const auto unknown = moves ? std::nullopt : std::optional(Congruence{0, 1});
  if (!node.is<op::Map>() || node.operands.size() != 2 || depth > kDeepest) return unknown;
  const Pointwise function = node.as<op::Map>().function;
  if (function != Add && function != Subtract && function != Multiply) return unknown;
  const auto a = at_start(body, node.operands[0], read, moving, depth + 1);
  const auto b = at_start(body, node.operands[1], read, moving, depth + 1);
  if (!a || !b ||
      std::max({std::abs(a->offset), std::abs(b->offset), a->unit, b->unit}) > kLargestFactor)
    return unknown;
  if (function == Multiply) {
    return Congruence{
        a->offset * b->offset,
        std::gcd(a->unit * b->unit, std::gcd(a->unit * b->offset, b->unit * a->offset))};
  }
  return Congruence{function == Add ? a->offset + b->offset : a->offset - b->offset,
                    std::gcd(a->unit, b->unit)};
}

/// The factors of a product, which may be divided by what does not depend on `depth`.
void list_factors(const Graph& body, NodeId id, const std::vector<Variables>& read, Variables depth,
                  std::vector<std::pair<Pointwise, NodeId>>& factors) {
  constexpr size_t kMostFactors = 8;
  const Node& node = body[id];
  const bool may_split = node.is<op::Map>() && node.type.kind == Kind::Real &&
                         (read[id] & depth) != 0 && factors.size() < kMostFactors;
  const Pointwise function = may_split ? node.as<op::Map>().function : Add;
  if (function == Multiply) {
    for (const NodeId operand : node.operands) list_factors(body, operand, read, depth, factors);
  } else if (function == Divide && (read[node.operands[1]] & depth) == 0) {
    list_factors(body, node.operands[0], read, depth, factors);
    factors.emplace_back(Divide, node.operands[1]);
  } else {
    factors.emplace_back(Multiply, id);
  }
}

class NestPlanner {
 public:
  NestPlanner(const Graph& body, NodeId fold, const Motion& rows, const Motion& cols,
              Addressing addressing)
      : body_(body),
        read_(variables_read(body)),
        rows_(rows),
        cols_(cols),
        addressing_(addressing) {
    const auto is_alike = [&](const Node& node) {
      return node.is<op::Fold>() && node.type.kind == body[fold].type.kind &&
             node.as<op::Fold>().reduction == body[fold].as<op::Fold>().reduction &&
             ((read_[node.operands[0]] | read_[node.operands[1]]) & counters_) == 0;
    };
    for (nest_.term = fold; is_alike(body[nest_.term]); nest_.term = body[nest_.term].operands[2]) {
      nest_.folds.push_back(nest_.term);
      counters_ |= counter_of(nest_.term);
    }
  }

  Nest run(bool may_drop_rows) && {
    // The longest fold makes the best depth.
    std::vector<NodeId> by_length(nest_.folds.rbegin(), nest_.folds.rend());
    std::ranges::stable_sort(by_length, std::greater{}, [&](NodeId id) { return length_of(id); });
    for (const NodeId fold : by_length) {
      if (find_factors(fold)) return innermost(fold, Nest::Way::Product);
    }
    const bool has_rows = moves(nest_.term, rows_);
    const bool has_cols = moves(nest_.term, cols_);
    if (has_rows && has_cols && !may_drop_rows) return nest_;
    const Motion& kept = has_cols ? cols_ : rows_;
    const int64_t cost_along = Tiling(body_, nest_.term, kept, addressing_).cost();
    NodeId best = kNone;
    int64_t least = has_rows || has_cols ? cost_along : INT64_MAX;
    for (const NodeId fold : by_length) {
      const Motion terms = one_at_a_time(counter_of(fold));
      const int64_t cost = Tiling(body_, nest_.term, terms, addressing_, /*length=*/1).cost();
      const bool is_long = length_of(fold) >= kShortestRun || (!has_rows && !has_cols);
      if (!is_long || cost >= least || !tiles_freely(body_, nest_.term, kept, terms, addressing_))
        continue;
      best = fold;
      least = cost;
    }
    return best == kNone ? nest_ : innermost(best, Nest::Way::Across);
  }

 private:
  Variables counter_of(NodeId fold) const { return only(body_[fold].as<op::Fold>().slot); }
  int64_t length_of(NodeId fold) const { return term_count(body_, fold).value_or(kLargestFactor); }
  bool moves(NodeId id, const Motion& motion) const {
    return (read_[id] & variables_in(motion)) != 0;
  }

  Nest innermost(NodeId fold, Nest::Way way) {
    std::erase(nest_.folds, fold);
    nest_.folds.push_back(fold);
    nest_.way = way;
    return nest_;
  }

  bool find_factors(NodeId fold) {
    const Node& node = body_[fold];
    if (node.as<op::Fold>().reduction != op::Reduction::Sum || node.type.kind != Kind::Real)
      return false;
    const Motion depth = one_at_a_time(counter_of(fold));
    std::vector<std::pair<Pointwise, NodeId>> all;
    list_factors(body_, nest_.term, read_, counters_, all);
    Factors factors;
    for (const auto& [function, id] : all) {
      const bool is_right = moves(id, cols_);
      if ((read_[id] & counters_) == 0) {
        factors.outer.emplace_back(function, id);
      } else if ((is_right && moves(id, rows_)) ||
                 !tiles_freely(body_, id, is_right ? cols_ : rows_, depth, addressing_)) {
        return false;
      } else {
        (is_right ? factors.right : factors.left).push_back(id);
      }
    }
    const auto is_deep = [&](NodeId id) { return moves(id, depth); };
    if (std::ranges::none_of(factors.left, is_deep) || std::ranges::none_of(factors.right, is_deep))
      return false;
    nest_.factors = std::move(factors);
    return true;
  }

  const Graph& body_;
  std::vector<Variables> read_;
  const Motion& rows_;
  const Motion& cols_;
  Addressing addressing_;
  Variables counters_ = 0;
  Nest nest_;
};

Motion along(const TensorType& type, int place) {
  return place == 0 || type.from_end(place).size == 1 ? Motion{}
                                                      : Motion{{variable::of_axis(place), 1}};
}

/// The folds that stand within no other.
std::vector<NodeId> outermost_folds(const Graph& body) {
  std::vector<NodeId> folds;
  std::vector<bool> is_inside(body.nodes.size());
  for (NodeId id = body.size() - 1; id >= 0; --id) {
    if (body[id].is<op::Fold>() && !is_inside[id]) folds.push_back(id);
    if (!body[id].is<op::Fold>() && !is_inside[id]) continue;
    for (const NodeId operand : body[id].operands) is_inside[operand] = true;
  }
  return folds;
}

/// A product's rows are best an axis that only its left side has, and the longest such.
void choose_rows(const Node& node, Addressing addressing, BodyTiles& tiles) {
  const TensorType& type = node.type;
  const Graph& body = *node.body;
  const auto height = [&](int place) {
    const auto granule = tiles.granules.find(place);
    return granule == tiles.granules.end() ? type.from_end(place).size
                                           : std::min(granule->second, type.from_end(place).size);
  };
  std::pair<int, int64_t> best{-1, 0};
  // An axis outside a run-time size has no fixed stride.
  for (int place = 2; place == 2 || (place <= type.rank() && type.from_end(place - 1).is_fixed());
       ++place) {
    if (addressing == Addressing::Rectangles && place > 2 && place != type.row_axis()) continue;
    const Motion rows = height(place) > 1 ? along(type, place) : Motion{};
    const Motion cols = tiles.column_runs == type.cols() ? Motion{} : along(type, 1);
    Nest::Way way = Nest::Way::Along;
    for (const NodeId fold : outermost_folds(body)) {
      way = std::min(way, nest_at(body, fold, rows, cols, addressing, /*may_drop_rows=*/true).way);
    }
    const std::pair<int, int64_t> merit{way == Nest::Way::Product && !rows.empty() ? 1 : 0,
                                        way == Nest::Way::Product || cols.empty()
                                            ? height(place)
                                            : std::min<int64_t>(height(place), 2)};
    if (merit <= best) continue;
    best = merit;
    tiles.row_axis = type.is_one_row() ? 0 : place;
    tiles.way = way;
  }
}

}  // namespace

Motion one_at_a_time(Variables variables) {
  Motion motion;
  for (int slot = 0; slot < variable::kCount; ++slot) {
    if ((variables & only(slot)) != 0) motion[slot] = 1;
  }
  return motion;
}

Variables variables_in(const Motion& motion) {
  Variables all = 0;
  for (const auto& [slot, step] : motion) all |= only(slot);
  return all;
}

Tiling::Tiling(const Graph& body, NodeId root, const Motion& motion, Addressing addressing,
               int64_t length)
    : body_(body),
      addressing_(addressing),
      length_(length),
      read_(variables_read(body)),
      steps_(body.nodes.size()) {
  const std::vector<bool> needed = needed_for(body, {root});
  // Any other Int may move as it likes.
  std::vector<NodeId> addresses;
  for (NodeId id = 0; id <= root; ++id) {
    if (!needed[id] || !body[id].is<op::Item, op::Fold>()) continue;
    const std::vector<NodeId>& operands = body[id].operands;
    addresses.insert(addresses.end(), operands.begin(),
                     operands.end() - (body[id].is<op::Fold>() ? 1 : 0));
  }
  const std::vector<bool> is_in_address = needed_for(body, addresses);
  for (NodeId id = 0; id <= root; ++id) {
    if (!needed[id]) continue;
    if (is_in_address[id]) steps_[id] = step_of(id, motion);
    const Node& node = body[id];
    if (node.is<op::Item>()) account_for_item(node);
    if (node.is<op::Fold>() && (steps_[node.operands[0]] != 0 || steps_[node.operands[1]] != 0))
      require_runs_of(1);
  }
}

void Tiling::account_for_item(const Node& node) {
  indices_.insert(indices_.end(), node.operands.begin(), node.operands.end());
  const auto rank = static_cast<int>(node.operands.size());
  std::vector<int> moving;
  for (int axis = 0; axis < rank; ++axis) {
    if (steps_[node.operands[axis]] != 0) moving.push_back(axis);
  }
  if (moving.empty()) return;
  const bool is_regular =
      std::ranges::all_of(node.operands, [&](NodeId id) { return steps_[id].has_value(); });
  const bool is_run = moving.size() == 1 && steps_[node.operands[moving[0]]] == 1;
  cost_ += !is_regular ? kGatheredCost : is_run && moving[0] == rank - 1 ? 1 : kStridedCost;
  const bool is_rectangle =
      is_run && moving[0] >= rank - 2 && !has_axis(node.as<op::Item>().checked, moving[0]);
  if (addressing_ == Addressing::Rectangles && !is_rectangle) require_runs_of(1);
}

Pace Tiling::step_of(NodeId id, const Motion& motion) {
  const Node& node = body_[id];
  if ((read_[id] & variables_in(motion)) == 0) return 0;
  if (node.is<op::Input>()) return motion.at(slot_of(node));
  if (node.is<op::Fold>()) return std::nullopt;
  if (std::ranges::all_of(node.operands, [&](NodeId each) { return steps_[each] == 0; })) return 0;
  if (!node.is<op::Map>() || node.type.kind != Kind::Int) return std::nullopt;
  const Pace a = steps_[node.operands.front()];
  const Pace b = steps_[node.operands.back()];
  if (!a || !b || std::abs(*a) > kLargestFactor || std::abs(*b) > kLargestFactor)
    return std::nullopt;
  switch (node.as<op::Map>().function) {
    case Add: return *a + *b;
    case Subtract: return *a - *b;
    case Negate: return -*a;
    case Multiply: {
      const std::optional<int64_t> left = small_number(body_[node.operands[0]]);
      const std::optional<int64_t> factor = left ? left : small_number(body_[node.operands[1]]);
      return factor ? Pace((*a + *b) * *factor) : std::nullopt;
    }
    case FloorDivide:
    case Modulo: return step_of_division(node, *a, motion);
    default: return std::nullopt;
  }
}

Pace Tiling::step_of_division(const Node& node, int64_t dividend, const Motion& motion) {
  const bool is_remainder = node.as<op::Map>().function == Modulo;
  const int64_t divisor = body_[node.operands[1]].as<op::Number>().integer;
  if (dividend % divisor == 0) return is_remainder ? 0 : dividend / divisor;

  // Within a run that starts where the dividend is a multiple, only the remainder moves.
  const auto start = at_start(body_, node.operands[0], read_, variables_in(motion));
  if (dividend != 1 || !start) return std::nullopt;
  const int64_t run = std::gcd(std::gcd(divisor, length_), std::gcd(start->offset, start->unit));
  if (addressing_ == Addressing::Any && run < kShortestRun) return std::nullopt;
  require_runs_of(run);
  return is_remainder ? 1 : 0;
}

bool Tiling::conflicts_with(const Tiling& other) const {
  return addressing_ == Addressing::Rectangles && std::ranges::any_of(indices_, [&](NodeId id) {
           return step(id) != 0 && other.step(id) != 0;
         });
}

bool tiles_freely(const Graph& body, NodeId root, const Motion& rows, const Motion& cols,
                  Addressing addressing) {
  const Tiling across(body, root, cols, addressing, /*length=*/1);
  return across.granule() == 0 && !across.conflicts_with(Tiling(body, root, rows, addressing));
}

Nest nest_at(const Graph& body, NodeId fold, const Motion& rows, const Motion& cols,
             Addressing addressing, bool may_drop_rows) {
  return NestPlanner(body, fold, rows, cols, addressing).run(may_drop_rows);
}

BodyTiles tiles_of(const Node& node, Addressing addressing) {
  const Graph& body = *node.body;
  const TensorType& type = node.type;
  BodyTiles tiles;
  int64_t run = type.cols();
  for (const Result& result : body.results) {
    const Tiling across(body, result.node, along(type, 1), addressing, length_to_cut(type));
    run = std::gcd(run, across.granule());
    for (int place = 2; place <= type.rank(); ++place) {
      if (type.from_end(place).size == 1) continue;
      const Tiling down(body, result.node, along(type, place), addressing);
      const int64_t granule = run > 1 && down.conflicts_with(across) ? 1 : down.granule();
      const bool has_stride = std::ranges::all_of(
          std::span(type.shape).last(place - 1).first(place - 2), &Extent::is_fixed);
      const bool may_turn = addressing == Addressing::Any || place == type.row_axis();
      if (granule == 0 && may_turn && has_stride && down.cost() == 1 && across.cost() > 1)
        tiles.turning_axis = place;
      if (granule != 0) tiles.granules[place] = std::gcd(tiles.granules[place], granule);
    }
  }
  tiles.column_runs = type.cols() / run;
  tiles.has_fold = has_fold(body);
  if (tiles.has_fold) choose_rows(node, addressing, tiles);
  return tiles;
}

}  // namespace logos
