#include "ir/reference_body.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace logos::reference {

Body::Body(const Graph& body, std::span<const Tensor> operands, std::span<const int64_t> scalars)
    : body_(body),
      operands_(operands),
      scalars_(scalars),
      read_(variables_read(body)),
      known_(body.nodes.size()) {}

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
  if (node.is<op::RunTime>()) return Number::of(node.as<op::RunTime>().value.value(scalars_));
  if (node.is<op::Item>()) return item(node);
  if (node.is<op::Fold>()) return fold(node);
  if (const auto* number = std::get_if<op::Number>(&node.op)) {
    return node.type.kind == Kind::Int ? Number::of(number->integer) : Number{number->real};
  }
  std::array<Number, 3> operands{};
  for (size_t index = 0; index < node.operands.size(); ++index) {
    operands.at(index) = value_of(node.operands[index]);
  }
  const auto& [a, b, c] = operands;
  const PointwiseInfo& function = info(node.as<op::Map>().function);
  if (node.type.kind == Kind::Real) return {function.real({a.real, b.real, c.real})};
  // Only a choice has a Real operand here, which is its condition.
  const int64_t first =
      body_[node.operands[0]].type.kind == Kind::Int ? a.integer : int64_t{a.real != 0};
  return Number::of(function.integer({first, b.integer, c.integer}));
}

Number Body::item(const Node& node) {
  const auto& item = node.as<op::Item>();
  const Tensor& table = item.operand == kNone ? *state_ : operands_[item.operand];
  const int64_t row =
      value_of(node.operands[0]).integer + (item.operand == kNone ? first_state_row_ : 0);
  const int64_t col = value_of(node.operands[1]).integer;
  const bool is_int = node.type.kind == Kind::Int;
  if (row < 1 || row > table.rows() || col < 1 || col > table.cols()) {
    if (!item.checks_row && !item.checks_column) throw std::logic_error("an index left its tensor");
    return is_int ? Number::of(static_cast<int64_t>(item.outside)) : Number{item.outside};
  }
  const int64_t index = (row - 1) * table.cols() + col - 1;
  return is_int ? Number::of(table.int_at(index)) : Number{table.real_at(index)};
}

Number Body::fold(const Node& node) {
  const auto& [reduction, slot] = node.as<op::Fold>();
  const bool is_sum = reduction == op::Reduction::Sum;
  const PointwiseInfo& combine = info(is_sum ? Pointwise::Add : Pointwise::Max);
  Number total = is_sum ? Number{} : Number{-std::numeric_limits<double>::infinity(), INT64_MIN};
  const int64_t last = value_of(node.operands[1]).integer;
  for (int64_t counter = value_of(node.operands[0]).integer; counter <= last; ++counter) {
    set(slot, counter);
    const Number term = value_of(node.operands[2]);
    total = node.type.kind == Kind::Int ? Number::of(combine.integer({total.integer, term.integer}))
                                        : Number{combine.real({total.real, term.real})};
  }
  return total;
}

void formula(Body body, const Node& node, Tensor& out) {
  for (int64_t row = 0; row < out.rows(); ++row) {
    body.set(variable::kRow, row + 1);
    for (int64_t col = 0; col < out.cols(); ++col) {
      body.set(variable::kColumn, col + 1);
      const Number item = body.value_of(node.body->results[0].node);
      const int64_t index = row * out.cols() + col;
      node.type.kind == Kind::Int ? out.set_int(index, item.integer)
                                  : out.set_real(index, item.real);
    }
  }
}

void row_loop(Body body, const Node& node, const Tensor* sequences, Tensor& state, Tensor& out) {
  std::vector<double> next(state.cols());
  for (int64_t row = 0; row < out.rows(); ++row) {
    const int64_t first = sequences != nullptr ? (sequences->int_at(row) - 1) * out.cols() : 0;
    body.set(variable::kRow, row + 1);
    for (int64_t col = 0; col < out.cols(); ++col) {
      body.set(variable::kColumn, col + 1);
      body.set_state(state, first);
      for (int64_t item = 0; item < state.cols(); ++item) {
        body.set(variable::kItem, item + 1);
        next[item] = body.value_of(node.body->results[0].node).real;
      }
      for (int64_t item = 0; item < state.cols(); ++item) {
        state.set_real((first + col) * state.cols() + item, next[item]);
      }
      body.set_state(state, first);
      out.set_real(row * out.cols() + col, body.value_of(node.body->results[1].node).real);
    }
  }
}

}  // namespace logos::reference
