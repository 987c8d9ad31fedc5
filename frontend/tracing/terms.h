// The numbers within a formula. They stay apart from the graph until they become an op's body.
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
  Op op;  ///< One of a body's, or an Item with no operands for a table.
  Kind kind = Kind::Int;

  /// A Fold's fourth is its counter. A variable's, if it has any, are the ends of its range.
  std::vector<TermRef> operands{};
  TensorRef table{};  ///< That an Item reads.

  /// What is known of an Int as it is made. Ranges knows more.
  Interval interval{};
  std::optional<Position> at_most{};  ///< Of a term with no operands.

  /// The words of an Item, and of each of its indices; or the name of an index whose last value
  /// this is, and which is yet to be inferred.
  const Expr* source = nullptr;
  std::vector<const Expr*> index_sources{};
  int depth = 1;
  int most_steps = 1;     ///< No fewer than the terms that it is made of.
  bool is_truth = false;  ///< It is only ever 1 or 0.

  /// Of a table, which is a padded tensor or the stand-in for a loop's state. It is not a number,
  /// but can be indexed to give one.
  bool is_table = false;
  bool is_padded = false;  ///< Of an Item too.

  bool is_open_end() const { return source != nullptr && std::holds_alternative<op::RunTime>(op); }
};

/// All that it is made of, each once, from left to right. The first is itself.
std::vector<TermRef> terms_in(const TermRef& root);

/// Fails at `span` if the term is too deep or too large.
TensorRef term_cell(BodyTerm term, const Span& span);

/// A variable from `first` to `last`, of which `most` is the greatest value.
TensorRef counting_term(int64_t first, const Position& last, int64_t most, const Span& span);
/// A variable between two terms. `open_end` is the last value of an index that states none.
TensorRef counting_term(const TermRef& first, const TermRef& last, const Span& span);
TermRef open_end(const Expr& name);

TensorRef real_variable(const Span& span);
TensorRef run_time_term(const Position& value, const Scalar& scalar, const Span& span);

/// A term, a single number or a Bool as a term. Anything else fails at `span`.
TermRef term_of(const Value& value, const Span& span);

/// Int if the function and the operands allow, unless `kind` is Real.
TensorRef map_terms(Pointwise function, const std::vector<Value>& operands, const Span& span,
                    Kind kind = Kind::Int);

TensorRef real_term(const Value& value, const Span& span);

/// 1 where the value is not 0, and otherwise 0.
TensorRef truth_term(const Value& value, const Span& span);

}  // namespace logos::frontend
