// Evaluates a body for the reference evaluator, one number at a time.
#pragma once

#include <array>
#include <span>

#include "ir/body.h"

namespace logos::reference {

/// An Int has both fields.
struct Number {
  double real = 0;
  int64_t integer = 0;

  static Number of(int64_t value) { return {static_cast<double>(value), value}; }
};

class Body {
 public:
  /// `operands` are those of the node that has the body.
  Body(const Graph& body, std::span<const Tensor> operands, std::span<const int64_t> scalars);

  void set(int slot, Number value);
  void set(int slot, int64_t value) { set(slot, Number::of(value)); }

  /// A RowLoop's state, of which this sequence's starts at `first_row`.
  void set_state(const Tensor& state, int64_t first_row);

  Number value_of(NodeId id);

 private:
  Number compute(const Node& node);
  Number item(const Node& node);
  Number fold(const Node& node);

  const Graph& body_;
  std::span<const Tensor> operands_;
  std::span<const int64_t> scalars_;
  const Tensor* state_ = nullptr;
  int64_t first_state_row_ = 0;
  std::vector<Variables> read_;
  std::array<Number, variable::kCount> variables_{};
  std::vector<std::optional<Number>> known_;
};

/// These fill `out`. The second advances `state`, an F64 copy of its last operand.
void formula(Body body, const Node& node, Tensor& out);
void row_loop(Body body, const Node& node, const Tensor* sequences, Tensor& state, Tensor& out);

}  // namespace logos::reference
