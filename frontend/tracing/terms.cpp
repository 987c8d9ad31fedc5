#include "frontend/tracing/terms.h"

#include <algorithm>
#include <set>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/reading/program.h"

namespace logos::frontend {
using enum Pointwise;

std::vector<TermRef> terms_in(const TermRef& root) {
  std::vector<TermRef> terms;
  std::set<TermRef> seen;
  for (std::vector pending{root}; !pending.empty();) {
    const TermRef term = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(term).second) continue;
    terms.push_back(term);
    pending.insert(pending.end(), term->operands.rbegin(), term->operands.rend());
  }
  return terms;
}

TensorRef term_cell(BodyTerm term, const Span& span) {
  for (const TermRef& operand : term.operands) {
    term.depth = std::max(term.depth, operand->depth + 1);
    term.most_steps += operand->most_steps;
  }
  if (term.most_steps > limit::kFormulaSteps)
    term.most_steps = static_cast<int>(terms_in(std::make_shared<BodyTerm>(term)).size());
  if (term.most_steps > limit::kFormulaSteps) {
    fail(Fault::PastLimit, span, limit::kFormulaSteps, "steps in a formula");
  }
  if (term.depth > limit::kPhraseDepth) {
    fail(Fault::PastLimit, span, limit::kPhraseDepth, "steps, one after another, in a formula");
  }
  auto cell =
      std::make_shared<TensorCell>(term.is_table ? term.table->type : TensorType{term.kind}, span);
  cell->term = std::make_shared<const BodyTerm>(std::move(term));
  return cell;
}

TensorRef counting_term(int64_t first, const Position& last, int64_t most, const Span& span) {
  BodyTerm term{.op = op::Input{}, .interval = Interval::of(first, most)};
  if (last.scalar != kNone) term.at_most = last;
  return term_cell(std::move(term), span);
}

TensorRef counting_term(const TermRef& first, const TermRef& last, const Span& span) {
  return term_cell({.op = op::Input{},
                    .operands = {first, last},
                    .interval = {first->interval.low, last->interval.high}},
                   span);
}

TermRef open_end(const Expr& name) {
  return term_cell({.op = op::RunTime{}, .interval = {.low = 1}, .source = &name}, name.span)->term;
}

TensorRef real_variable(const Span& span) { return term_cell({op::Input{}, Kind::Real}, span); }

TensorRef run_time_term(const Position& value, const Scalar& scalar, const Span& span) {
  return term_cell({.op = op::RunTime{value},
                    .interval = Interval::of(scalar.min + value.offset, scalar.max + value.offset),
                    .at_most = value},
                   span);
}

TermRef term_of(const Value& value, const Span& span) {
  if (is_term(value)) {
    const TermRef& term = std::get<TensorRef>(value)->term;
    if (term->is_table) {
      fail(Fault::Misplaced, span, "a padded tensor or a loop's state",
           "before an index such as `[i, j]`");
    }
    return term;
  }
  if (is_single(value)) {
    const TensorRef& single = std::get<TensorRef>(value);
    return term_cell({.op = op::Item{}, .kind = single->type.kind, .table = single}, span)->term;
  }
  if (is<double>(value)) return term_cell({op::Number{to_real(value)}, Kind::Real}, span)->term;
  if (!is<int64_t>(value) && !is<bool>(value)) {
    fail(Fault::DependsOnIndex, span,
         is<TensorRef>(value) ? "meet a whole tensor" : "meet what is not a number");
  }
  const int64_t number =
      is<bool>(value) ? int64_t{std::get<bool>(value)} : std::get<int64_t>(value);
  return term_cell({.op = op::Number{static_cast<double>(number), number},
                    .interval = Interval::of(number, number)},
                   span)
      ->term;
}

TensorRef map_terms(Pointwise function, const std::vector<Value>& operands, const Span& span,
                    Kind kind) {
  BodyTerm term{op::Map{function}, info(function).keeps_int ? kind : Kind::Real};
  std::vector<Interval> intervals;
  for (const Value& operand : operands) {
    const TermRef& part = term.operands.emplace_back(term_of(operand, span));
    if (part->kind == Kind::Real && term.operands.size() > conditions_of(function))
      term.kind = Kind::Real;
    intervals.push_back(part->interval);
  }
  if (term.kind == Kind::Int) term.interval = interval_of(function, intervals);
  term.is_truth =
      info(function).compares || ((function == Min || function == Max) &&
                                  term.operands[0]->is_truth && term.operands[1]->is_truth);
  return term_cell(std::move(term), span);
}

TensorRef real_term(const Value& value, const Span& span) {
  if (is_term(value) && term_of(value, span)->kind == Kind::Real) return std::get<TensorRef>(value);
  return map_terms(Multiply, {value, 1.0}, span);
}

TensorRef truth_term(const Value& value, const Span& span) {
  if (is_term(value) && term_of(value, span)->is_truth) return std::get<TensorRef>(value);
  return map_terms(NotEqual, {value, int64_t{0}}, span);
}

}  // namespace logos::frontend
