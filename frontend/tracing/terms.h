// The numbers within a formula. They stay apart from the graph until they become an op's body.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "frontend/tracing/value.h"
#include "ir/indices.h"

namespace logos::frontend {

struct BodyTerm;
using TermRef = std::shared_ptr<const BodyTerm>;

struct BodyTerm {
  Op op;  ///< One of a body's, or an Item with no operands for a table.
  Kind kind = Kind::Int;
  std::vector<TermRef> operands{};  ///< A Fold's fourth is its counter.
  TensorRef table{};                ///< That an Item reads.

  /// What is known of an Int: fixed bounds, and perhaps one that is given at run time.
  Interval interval{};
  std::optional<Position> at_most{};
  int depth = 1;
  int most_steps = 1;     ///< No fewer than the terms that it is made of.
  bool is_truth = false;  ///< It is only ever 1 or 0.

  /// Of a table, which is a padded tensor or the stand-in for a loop's state. It is not a number,
  /// but can be indexed to give one.
  bool is_table = false;
  bool is_padded = false;
};

/// Fails at `span` if the term is too deep or too large.
TensorRef term_cell(BodyTerm term, const Span& span);

/// A variable from `first` to `last`, of which `most` is the greatest value.
TensorRef counting_term(int64_t first, const Position& last, int64_t most, const Span& span);
TensorRef real_variable(const Span& span);
TensorRef run_time_term(const Position& value, const Scalar& scalar, const Span& span);

/// A term, an Int, a Real or a Bool as a term. Anything else fails at `span`.
TermRef term_of(const Value& value, const Span& span);

/// Int if the function and the operands allow, unless `kind` is Real.
TensorRef map_terms(Pointwise function, const std::vector<Value>& operands, const Span& span,
                    Kind kind = Kind::Int);

TensorRef real_term(const Value& value, const Span& span);

/// 1 where the value is not 0, and otherwise 0.
TensorRef truth_term(const Value& value, const Span& span);

/// Collects terms into a body.
class BodyMaker {
 public:
  /// The tensors that the terms read are added to `operands`, but for the stand-in `state`.
  BodyMaker(std::vector<TensorRef>& operands, Span span, TensorRef state = nullptr)
      : operands_(operands),
        first_read_(std::ssize(operands)),
        span_(std::move(span)),
        state_(std::move(state)) {}

  void bind(const TensorRef& variable, int slot) { slots_[variable->term] = slot; }
  void add_result(const std::string& name, const Value& value);

  /// Null if it has no results.
  std::shared_ptr<const Graph> finish() &&;

 private:
  NodeId node_of(const TermRef& term);
  int operand_for(const BodyTerm& item);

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
