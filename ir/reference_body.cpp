#include "ir/reference_body.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace logos::reference {

Body::Body(const Evaluation& at)
    : body_(*at.node.body), at_(at), read_(variables_read(body_)), known_(body_.nodes.size()) {
  for (size_t index = 0; index < at.in.size(); ++index)
    shapes_.push_back(at.operand(index).actual_shape(at.scalars));
}

void Body::set(int slot, Number value) {
  variables_.at(slot) = value;
  for (size_t id = 0; id < known_.size(); ++id) {
    if ((read_[id] & only(slot)) != 0) known_[id].reset();
  }
}

void Body::set_state(const Tensor& state, int64_t first_row) {
  state_ = &state;
  first_state_row_ = first_row;
  std::ranges::fill(known_, std::nullopt);
}

Number Body::value_of(NodeId id) {
  if (const std::optional<Number> known = known_[id]) return *known;
  return known_[id].emplace(compute(body_[id]));
}

Number Body::compute(const Node& node) {
  if (node.is<op::Input>()) return variables_.at(node.as<op::Input>().slot);
  if (node.is<op::RunTime>()) return Number::of(node.as<op::RunTime>().value.value(at_.scalars));
  if (node.is<op::Item>()) return item(node);
  if (node.is<op::Fold>()) return fold(node);
  if (const auto* number = std::get_if<op::Number>(&node.op)) {
    return node.type.kind == Kind::Int ? Number::of(number->integer) : Number{number->real};
  }
  std::array<Number, 3> operands{};
  for (size_t index = 0; index < node.operands.size(); ++index) {
    operands.at(index) = value_of(node.operands[index]);
  }
  return apply(info(node.as<op::Map>().function), node.type.kind, operands);
}

Number Body::item(const Node& node) {
  const auto& item = node.as<op::Item>();
  const bool is_state = item.operand == kNone;
  const std::vector<int64_t>& shape = is_state ? shapes_.back() : shapes_[item.operand];
  int64_t index = 0;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t place = value_of(node.operands[axis]).integer;
    if (place < 1 || place > shape[axis]) {
      if (item.checked == 0) throw std::logic_error("an index left its tensor");
      return node.type.kind == Kind::Int ? Number::of(static_cast<int64_t>(item.outside))
                                         : Number{item.outside};
    }
    index = index * shape[axis] + place - 1;
  }
  if (is_state) return number_at(*state_, first_state_row_ * state_->cols() + index);
  return number_at(at_.in[item.operand], index);
}

Number Body::fold(const Node& node) {
  const auto& fold = node.as<op::Fold>();
  Number total = identity_of(fold.reduction);
  const int64_t last = value_of(node.operands[1]).integer;
  for (int64_t counter = value_of(node.operands[0]).integer; counter <= last; ++counter) {
    set(fold.slot, counter);
    total = apply(info(function_of(fold.reduction)), node.type.kind,
                  {total, value_of(node.operands[2])});
  }
  return total;
}

}  // namespace logos::reference
