// Turns a formula's terms (terms.h) into the graph that is an op's body.
#pragma once

#include <map>

#include "frontend/tracing/ranges.h"

namespace logos::frontend {

class BodyMaker {
 public:
  /// Each tensor that the formula reads is appended to `operands`. The exception is `state`, the
  /// placeholder for a loop's state.
  BodyMaker(const Builder& builder, std::vector<TensorRef>& operands, Span span,
            TensorRef state = nullptr)
      : ranges_(builder),
        operands_(operands),
        first_read_(std::ssize(operands)),
        span_(std::move(span)),
        state_(std::move(state)) {}

  /// Says which of the body's variables, such as `variable::kRow`, a term stands for.
  void bind(const TensorRef& variable, int slot) { slots_[variable->term] = slot; }
  /// Adds a result to the body. It infers the ranges that the formula leaves open, and fails if a
  /// read may be out of bounds.
  void add_result(const std::string& name, const Value& value);

  Ranges& ranges() { return ranges_; }

  /// Returns the body, or null if it has no results.
  std::shared_ptr<const Graph> finish() &&;

 private:
  NodeId node_of(const TermRef& term);
  int operand_for(const BodyTerm& item);

  Ranges ranges_;
  std::vector<TensorRef>& operands_;
  ptrdiff_t first_read_;
  Span span_;
  TensorRef state_;
  Graph body_;
  std::map<TermRef, int> slots_;
  std::map<TermRef, NodeId> nodes_;
  int folds_ = 0;
  double terms_ = 1;  ///< How many terms the folds around the current step are sure to take.
};

}  // namespace logos::frontend
