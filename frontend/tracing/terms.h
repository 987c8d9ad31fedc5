// A formula's scalar expressions, called terms. They form a tree outside the graph until BodyMaker
// turns them into an op's body.
#pragma once

#include <memory>
#include <vector>

#include "frontend/tracing/value.h"
#include "ir/indices.h"

namespace logos::frontend {

struct BodyTerm;
struct Expr;
using TermRef = std::shared_ptr<const BodyTerm>;

struct BodyTerm {
  Op op;  ///< An op that a body may hold. A table has an Item with no operands.
  Kind kind = Kind::Int;

  /// A Fold has its range's two ends, its term and its counter. A variable has the ends of its
  /// range, or none.
  std::vector<TermRef> operands{};
  TensorRef table{};  ///< The tensor that an Item reads.

  /// An Int's bounds, as far as they are known before Ranges has inferred the indices' ranges.
  Interval interval{};
  std::optional<Position> at_most{};  ///< A run-time upper bound, for a term with no operands.

  /// For errors: the source of an Item's tensor and of its indices. For an open end, `source` is
  /// the index's name.
  const Expr* source = nullptr;
  std::vector<const Expr*> index_sources{};
  int depth = 1;
  int most_steps = 1;     ///< An upper bound on the number of distinct terms in it.
  bool is_truth = false;  ///< It is only ever 1 or 0.

  /// A table is a padded tensor, or the placeholder for a loop's state. It is not a number, but can
  /// be indexed to give one.
  bool is_table = false;
  bool is_padded = false;  ///< Set on a padded table, and on an Item that reads one.

  bool is_open_end() const { return source != nullptr && std::holds_alternative<op::RunTime>(op); }
};

/// The root and all the terms within it, each once, from left to right.
std::vector<TermRef> terms_in(const TermRef& root);

/// Fails at `span` if the term is too deep or too large.
TensorRef term_cell(BodyTerm term, const Span& span);

/// A variable from `first` to `last`, of which `most` is the greatest value.
TensorRef counting_term(int64_t first, const Position& last, int64_t most, const Span& span);
/// A variable that counts between two terms.
TensorRef counting_term(const TermRef& first, const TermRef& last, const Span& span);
/// A placeholder for the last value of an index that states no range. Ranges infers it.
TermRef open_end(const Expr& name);

TensorRef real_variable(const Span& span);
TensorRef run_time_term(const Position& value, const Scalar& scalar, const Span& span);

/// A term, a single number or a Bool as a term. Anything else fails at `span`.
TermRef term_of(const Value& value, const Span& span);

/// Applies an elementwise function. The result is an Int if the function and the operands allow,
/// unless `kind` is Real.
TensorRef map_terms(Pointwise function, const std::vector<Value>& operands, const Span& span,
                    Kind kind = Kind::Int);

TensorRef real_term(const Value& value, const Span& span);

/// 1 where the value is not 0, and otherwise 0.
TensorRef truth_term(const Value& value, const Span& span);

}  // namespace logos::frontend
