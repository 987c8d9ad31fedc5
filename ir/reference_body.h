// Evaluates a body for the reference evaluator, one number at a time.
#pragma once

#include <array>
#include <span>

#include "ir/body.h"
#include "ir/ops/defining.h"

namespace logos::reference {

class Body {
 public:
  /// Prepares to evaluate the body of `at.node`.
  explicit Body(const Evaluation& at);

  void set(int slot, Number value);
  void set(int slot, int64_t value) { set(slot, Number::of(value)); }

  /// Gives a RowLoop's body its state. The current sequence's part starts at `first_row`.
  void set_state(const Tensor& state, int64_t first_row);

  Number value_of(NodeId id);

 private:
  Number compute(const Node& node);
  Number item(const Node& node);
  Number fold(const Node& node);

  const Graph& body_;
  const Evaluation& at_;
  std::vector<std::vector<int64_t>> shapes_;  ///< The operands' shapes.
  const Tensor* state_ = nullptr;
  int64_t first_state_row_ = 0;
  std::vector<Variables> read_;
  std::array<Number, variable::kCount> variables_{};
  std::vector<std::optional<Number>> known_;
};

}  // namespace logos::reference
