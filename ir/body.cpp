#include "ir/body.h"

#include <algorithm>
#include <numeric>

namespace logos {
namespace {

/// Steps and offsets stay far from where an Int wraps.
constexpr int64_t kLargestFactor = int64_t{1} << 20;

std::optional<int64_t> small_number(const Node& node) {
  if (!node.is<op::Number>() || node.type.kind != Kind::Int) return std::nullopt;
  const int64_t value = node.as<op::Number>().integer;
  return value >= -kLargestFactor && value <= kLargestFactor ? std::optional(value) : std::nullopt;
}

/// The c of a node that is one of the variables plus c.
std::optional<int64_t> offset_from(const Graph& body, NodeId id, Variables moving) {
  const Node& node = body[id];
  if (node.is<op::Input>()) {
    return (only(node.as<op::Input>().slot) & moving) != 0 ? std::optional<int64_t>(0)
                                                           : std::nullopt;
  }
  if (!node.is<op::Map>()) return std::nullopt;
  const Pointwise function = node.as<op::Map>().function;
  if (function != Pointwise::Add && function != Pointwise::Subtract) return std::nullopt;
  const std::optional<int64_t> number = small_number(body[node.operands[1]]);
  const std::optional<int64_t> inner =
      number ? offset_from(body, node.operands[0], moving) : number;
  if (!number || !inner) return std::nullopt;
  return function == Pointwise::Add ? *inner + *number : *inner - *number;
}

}  // namespace

NodeId result_named(const Graph* body, std::string_view name) {
  if (body == nullptr) return kNone;
  const auto result = std::ranges::find(body->results, name, &Result::name);
  return result == body->results.end() ? kNone : result->node;
}

std::vector<Variables> variables_read(const Graph& body) {
  std::vector<Variables> read;
  for (const Node& node : body.nodes) {
    Variables all = node.is<op::Input>() ? only(node.as<op::Input>().slot) : 0;
    for (const NodeId operand : node.operands) all |= read[operand];
    if (node.is<op::Fold>()) all &= ~only(node.as<op::Fold>().slot);
    read.push_back(all);
  }
  return read;
}

NodeId BodyBuilder::variable(int slot) {
  const bool is_real = slot == variable::kScore;
  return body_.add(
      {op::Input{slot, is_real ? DType::F32 : DType::I64}, {}, {is_real ? Kind::Real : Kind::Int}});
}

NodeId BodyBuilder::integer(int64_t value) {
  return body_.add({op::Number{static_cast<double>(value), value}, {}, {Kind::Int}});
}

NodeId BodyBuilder::run_time(const Position& value) {
  if (value.scalar == kNone) return integer(value.offset);
  return body_.add({op::RunTime{value}, {}, {Kind::Int}});
}

NodeId BodyBuilder::item(const op::Item& item, Kind kind, NodeId row, NodeId column) {
  return body_.add({item, {row, column}, {kind}});
}

NodeId BodyBuilder::map(Pointwise function, const std::vector<NodeId>& operands) {
  const bool is_int = info(function).keeps_int && std::ranges::all_of(operands, [&](NodeId id) {
                        return body_[id].type.kind == Kind::Int;
                      });
  return body_.add({op::Map{function}, operands, {is_int ? Kind::Int : Kind::Real}});
}

Tiling::Tiling(const Graph& body, NodeId root, Variables moving, bool is_index)
    : body_(body), steps_(body.nodes.size()) {
  const std::vector<Variables> read = variables_read(body);
  const std::vector<bool> needed = needed_for(body, {root});
  // Any other Int may move as it likes.
  std::vector<NodeId> addresses(is_index ? 1 : 0, root);
  for (NodeId id = 0; id <= root; ++id) {
    if (!needed[id] || !body[id].is<op::Item, op::Fold>()) continue;
    addresses.insert(addresses.end(), {body[id].operands[0], body[id].operands[1]});
  }
  const std::vector<bool> is_in_address = needed_for(body, addresses);
  for (NodeId id = 0; id <= root; ++id) {
    if (!needed[id]) continue;
    if (is_in_address[id]) steps_[id] = step_of(id, read, moving);
    const Node& node = body[id];
    if (!node.is<op::Item, op::Fold>()) continue;
    const NodeId first = node.operands[0];
    const NodeId second = node.operands[1];
    const auto* item = std::get_if<op::Item>(&node.op);
    const bool is_still = steps_[first] == 0 && steps_[second] == 0;
    const bool is_run =
        item != nullptr && ((advances(first) && !item->checks_row && steps_[second] == 0) ||
                            (advances(second) && !item->checks_column && steps_[first] == 0));
    if (!is_still && !is_run) require_runs_of(1);
    if (item != nullptr) indices_.insert(indices_.end(), {first, second});
  }
}

void Tiling::require_runs_of(int64_t count) { granule_ = std::gcd(granule_, count); }

std::optional<int64_t> Tiling::step_of(NodeId id, const std::vector<Variables>& read,
                                       Variables moving) {
  const Node& node = body_[id];
  if ((read[id] & moving) == 0) return 0;
  if (node.is<op::Input>()) return 1;
  if (std::ranges::all_of(node.operands, [&](NodeId each) { return steps_[each] == 0; })) return 0;
  if (!node.is<op::Map>() || node.type.kind != Kind::Int) return std::nullopt;
  const std::optional<int64_t> a = steps_[node.operands.front()];
  const std::optional<int64_t> b = steps_[node.operands.back()];
  if (!a || !b || std::abs(*a) > kLargestFactor || std::abs(*b) > kLargestFactor)
    return std::nullopt;

  const Pointwise function = node.as<op::Map>().function;
  if (function == Pointwise::Add) return *a + *b;
  if (function == Pointwise::Subtract) return *a - *b;
  if (function == Pointwise::Negate) return -*a;
  if (function == Pointwise::Multiply) {
    const std::optional<int64_t> left = small_number(body_[node.operands[0]]);
    const std::optional<int64_t> factor = left ? left : small_number(body_[node.operands[1]]);
    return factor ? std::optional((*a + *b) * *factor) : std::nullopt;
  }
  if (function != Pointwise::FloorDivide && function != Pointwise::Modulo) return std::nullopt;
  // Within a run that starts where the dividend is a multiple, only the remainder moves.
  const int64_t divisor = body_[node.operands[1]].as<op::Number>().integer;
  const std::optional<int64_t> offset = offset_from(body_, node.operands[0], moving);
  if (!offset || (1 + *offset) % divisor != 0) return std::nullopt;
  require_runs_of(divisor);
  return function == Pointwise::Modulo ? 1 : 0;
}

bool Tiling::conflicts_with(const Tiling& other) const {
  return std::ranges::any_of(indices_,
                             [&](NodeId id) { return advances(id) && other.advances(id); });
}

bool tiles_freely(const Graph& body, NodeId root, Variables rows, Variables cols) {
  const Tiling across(body, root, cols);
  return across.granule() == 0 && !across.conflicts_with(Tiling(body, root, rows));
}

std::optional<Factors> matrix_product(const Graph& body, NodeId fold, Variables rows,
                                      Variables cols) {
  const auto& [reduction, slot] = body[fold].as<op::Fold>();
  const Node& term = body[body[fold].operands[2]];
  if (reduction != op::Reduction::Sum || !term.is<op::Map>() || term.type.kind != Kind::Real ||
      term.as<op::Map>().function != Pointwise::Multiply) {
    return std::nullopt;
  }
  const std::vector<Variables> read = variables_read(body);
  Factors factors{term.operands[0], term.operands[1]};
  if ((read[factors.left] & cols) != 0) std::swap(factors.left, factors.right);
  const Variables depth = only(slot);
  const bool fits = (read[factors.left] & cols) == 0 && (read[factors.right] & rows) == 0 &&
                    (read[factors.right] & cols) != 0 &&
                    (read[factors.left] & read[factors.right] & depth) != 0 &&
                    tiles_freely(body, factors.left, rows, depth) &&
                    tiles_freely(body, factors.right, cols, depth);
  return fits ? std::optional(factors) : std::nullopt;
}

BodyTiles tiles_of(const Node& node) {
  const Graph& body = *node.body;
  const Variables row = only(variable::kRow);
  const Variables column = only(variable::kColumn);
  BodyTiles tiles;
  int64_t run = node.type.cols;
  for (const Result& result : body.results) {
    const Tiling across(body, result.node, column);
    const Tiling down(body, result.node, row);
    run = std::gcd(run, across.granule());
    tiles.row_by_row |= down.granule() != 0 || down.conflicts_with(across);
  }
  tiles.column_runs = node.type.cols / run;
  for (NodeId id = 0; id < body.size(); ++id) {
    if (!body[id].is<op::Fold>()) continue;
    tiles.has_fold = true;
    tiles.has_product |= matrix_product(body, id, tiles.row_by_row ? 0 : row, column).has_value();
  }
  return tiles;
}

}  // namespace logos
