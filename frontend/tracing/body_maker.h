// From terms to the body of an op.
#pragma once

#include <map>

#include "frontend/tracing/ranges.h"

namespace logos::frontend {

class BodyMaker {
 public:
  /// The tensors that the terms read are added to `operands`, but for the stand-in `state`.
  BodyMaker(const Builder& builder, std::vector<TensorRef>& operands, Span span,
            TensorRef state = nullptr)
      : ranges_(builder),
        operands_(operands),
        first_read_(std::ssize(operands)),
        span_(std::move(span)),
        state_(std::move(state)) {}

  void bind(const TensorRef& variable, int slot) { slots_[variable->term] = slot; }
  /// Infers the ranges that it leaves open, and fails if a read may then leave its tensor.
  void add_result(const std::string& name, const Value& value);

  Ranges& ranges() { return ranges_; }

  /// Null if it has no results.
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
};

}  // namespace logos::frontend
