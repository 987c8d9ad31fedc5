#include "codegen/skeletons/body_writer.h"

#include <algorithm>
#include <array>

#include "codegen/skeletons/math.h"
#include "codegen/skeletons/skeletons.h"
#include "codegen/skeletons/sums.h"

namespace logos::tile {
namespace {

/// The terms in each step of a fold, if the tiles have room.
constexpr int64_t kFoldStep = 256;

}  // namespace

BodyWriter BodyWriter::with(int slot, Value value) const {
  BodyWriter next = *this;
  next.known_.clear();
  next.bindings_[slot] = {value};
  return next;
}

BodyWriter BodyWriter::with(int slot, Direction direction, Range range) const {
  BodyWriter next = with(slot, range.start + 1);
  if (range.axis.size > 1) next.bindings_[slot] = {range.start + 1, direction, range.axis};
  return next;
}

BodyWriter BodyWriter::with_state_from(Value row) const {
  BodyWriter next = *this;
  next.first_state_row_ = row;
  return next;
}

Variables BodyWriter::moving(Direction direction) const {
  Variables all = 0;
  for (const auto& [slot, binding] : bindings_) {
    if (binding.along == direction) all |= only(slot);
  }
  return all;
}

/// The tile's axis, if the node depends on a variable that counts along it.
Axis BodyWriter::axis_along(Direction direction, NodeId id) const {
  const Variables read = variables_read(*body_)[id];
  for (const auto& [slot, binding] : bindings_) {
    if (binding.along == direction && (read & only(slot)) != 0) return binding.axis;
  }
  return {};
}

BodyWriter BodyWriter::at_first_item() const {
  BodyWriter next = *this;
  next.known_.clear();
  for (auto& [slot, binding] : next.bindings_) binding.along.reset();
  return next;
}

Value BodyWriter::as_tile(Value value) {
  return value.type().is_scalar ? writer_->broadcast(value, {}, {}) : value;
}

Value BodyWriter::value_of(NodeId id) {
  if (const auto known = known_.find(id); known != known_.end()) return known->second;
  const Value value = compute(id);
  return known_[id] = value;
}

Value BodyWriter::compute(NodeId id) {
  const Node& node = (*body_)[id];
  if (node.is<op::Item>()) return item(id);
  if (node.is<op::Fold>()) return fold(id);
  if (const auto* number = std::get_if<op::RunTime>(&node.op)) {
    const ScalarId scalar = number->value.scalar;
    return writer_->position(scalar, "scalar", {0, scalar}) +
           writer_->integer(number->value.offset);
  }
  if (node.is<op::Input>()) {
    const Binding& binding = bindings_.at(node.as<op::Input>().slot);
    if (!binding.along) return binding.first;
    return binding.first + writer_->iota(*binding.along, binding.axis, Element::Int);
  }
  Builder::Values operands;
  for (const NodeId operand : node.operands) operands.push_back(value_of(operand));
  // Scalars serve for indices; Real arithmetic is always on tiles.
  const auto is_real = [](Value each) { return each.type().element == Element::Real; };
  if (node.type.kind == Kind::Real || std::ranges::any_of(operands, is_real)) {
    for (size_t index = 0; index < operands.size(); ++index) {
      const bool is_literal = index > 0 && (*body_)[node.operands[index]].is<op::Number>();
      if (!is_literal) operands[index] = as_tile(operands[index]);
    }
  }
  return apply_map(*writer_, node, operands);
}

Value BodyWriter::item(NodeId id) {
  const Node& node = (*body_)[id];
  const auto& item = node.as<op::Item>();
  const NodeId table =
      item.operand == kNone ? overwritten_by(*owner_) : owner_->operands[item.operand];
  const TensorType& type = writer_->graph()[table].type;

  BodyWriter corner = at_first_item();
  std::array<Range, 2> place{};
  std::optional<Value> is_inside;
  bool is_transposed = false;
  for (size_t which = 0; which < place.size(); ++which) {
    const NodeId index = node.operands[which];
    Range& range = place.at(which);
    range.start = corner.value_of(index) - 1;
    for (const Direction direction : {Direction::Rows, Direction::Cols}) {
      if (!Tiling(*body_, index, moving(direction), /*is_index=*/true).advances(index)) continue;
      range.axis = axis_along(direction, index);
      is_transposed = (direction == Direction::Rows) != (which == 0);
    }
    if (!(which == 0 ? item.checks_row : item.checks_column)) continue;
    const Value count = which == 0 ? writer_->row_count(type) : writer_->size(type.cols);
    const Value inside = min(max(range.start, writer_->integer(0)), count - 1);
    const Value is_same = equal(inside, range.start);
    is_inside = is_inside ? both(*is_inside, is_same) : is_same;
    range.start = inside;
  }

  auto [rows, cols] = place;
  Value value;
  if (item.operand == kNone) {
    rows.start = rows.start + first_state_row_.value_or(writer_->integer(0));
    value = writer_->load(writer_->buffer_of(table), rows, cols);
  } else if (type.kind == Kind::Int && rows.axis.size == 1 && cols.axis.size == 1) {
    value = writer_->load_index(writer_->buffer_of(table), rows.start, cols.start);
  } else {
    value = writer_->tile(table, rows, cols);
  }
  if (is_transposed) value = writer_->transpose(value);
  if (node.type.kind == Kind::Real) value = to_real(as_tile(value));
  return is_inside ? select(*is_inside, value, value.like(item.outside)) : value;
}

/// As a matrix product if it is one, or else along the tile's columns if the term leaves those
/// free, or else a term at a time.
Value BodyWriter::fold(NodeId id) {
  const Node& node = (*body_)[id];
  const int slot = node.as<op::Fold>().slot;
  const bool is_sum = node.as<op::Fold>().reduction == op::Reduction::Sum;
  const NodeId term = node.operands[2];
  const Axis rows = axis_along(Direction::Rows, id);
  const Axis cols = axis_along(Direction::Cols, id);
  const std::optional<Factors> factors =
      matrix_product(*body_, id, moving(Direction::Rows), moving(Direction::Cols));
  const bool is_across =
      cols.size == 1 && tiles_freely(*body_, term, moving(Direction::Rows), only(slot));

  BodyWriter corner = at_first_item();
  const Value before = corner.value_of(node.operands[0]) - 1;
  const Value count = corner.value_of(node.operands[1]) - before;
  int64_t step = 1;
  if (factors || is_across) {
    step = std::clamp<int64_t>(writer_->limits().tile_elements / std::max(rows.size, cols.size), 1,
                               kFoldStep);
    step = std::clamp<int64_t>(count.known_integer().value_or(step), 1, step);
  }
  const Element element = element_of(node.type.kind);
  const auto as_term = [&](Value value) {
    return element == Element::Real ? to_real(as_tile(value)) : as_tile(value);
  };
  // Only the variables that a side reads may count along its axes.
  const auto side = [&](NodeId root, Direction direction, Range terms, Axis other) {
    BodyWriter inner = *this;
    for (auto& [each, binding] : inner.bindings_) {
      if (binding.along == direction) binding.along.reset();
    }
    const Value value = as_term(inner.with(slot, direction, terms).value_of(root));
    return direction == Direction::Cols ? writer_->broadcast(value, other, terms.axis)
                                        : writer_->broadcast(value, terms.axis, other);
  };
  const Primitive combine = is_sum ? Primitive::Add : Primitive::Max;
  const auto take_in = [&](Value offset, Value total) {
    Range terms = writer_->bounded(offset, step, count);
    terms.start = before + offset;
    if (factors) {
      const Value left = side(factors->left, Direction::Cols, terms, rows);
      return writer_->dot(left, side(factors->right, Direction::Rows, terms, cols), total);
    }
    Value part = is_across ? side(term, Direction::Cols, terms, rows)
                           : as_term(with(slot, terms.start + 1).value_of(term));
    if (is_across) part = is_sum ? writer_->reduce(combine, part) : row_maxima(part);
    return pointwise(is_sum ? Pointwise::Add : Pointwise::Max, {total, part});
  };
  const Value start = writer_->broadcast(writer_->identity(combine, element), rows, cols);
  if (count.known_integer().value_or(1) < 1) return start;
  if (is_sum) return long_sum(count, step, kTermsInRun, start, take_in);
  return writer_->loop(writer_->integer(0), count, step, {start},
                       [&](Value offset, const Builder::Values& total) {
                         return Builder::Values{take_in(offset, total[0])};
                       })[0];
}

Value formula(TaskWriter& writer, const Node& node, Range rows, Range cols) {
  BodyWriter body = BodyWriter(writer, node, *node.body)
                        .with(variable::kRow, Direction::Rows, rows)
                        .with(variable::kColumn, Direction::Cols, cols);
  const Value value =
      writer.broadcast(body.value_of(node.body->results[0].node), rows.axis, cols.axis);
  return node.type.kind == Kind::Real ? to_real(value) : value;
}

}  // namespace logos::tile
