#include "frontend/tracing/terms.h"

#include <algorithm>
#include <set>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "ir/body.h"

namespace logos::frontend {
namespace {

using enum Pointwise;

/// The run-time bound of a sum with a number, or of the smaller of two.
std::optional<Position> bound_of(Pointwise function, const BodyTerm& a, const BodyTerm& b) {
  if (function == Min) {
    if (!a.at_most || !b.at_most) return a.at_most ? a.at_most : b.at_most;
    const bool is_first_tighter =
        a.at_most->scalar == b.at_most->scalar && a.at_most->offset < b.at_most->offset;
    return is_first_tighter ? a.at_most : b.at_most;
  }
  if (function == Max) {
    // A row count is at least 1.
    const std::optional<Position> bound = b.interval.high <= 1   ? a.at_most
                                          : a.interval.high <= 1 ? b.at_most
                                                                 : std::nullopt;
    return bound ? std::optional(Position{std::max<int64_t>(bound->offset, 0), bound->scalar})
                 : bound;
  }
  const auto moved = [](const BodyTerm& bounded, double most) -> std::optional<Position> {
    if (!bounded.at_most || std::abs(most) > static_cast<double>(limit::kCount))
      return std::nullopt;
    return Position{bounded.at_most->offset + static_cast<int64_t>(most), bounded.at_most->scalar};
  };
  if (function == Add) return a.at_most ? moved(a, b.interval.high) : moved(b, a.interval.high);
  return function == Subtract ? moved(a, -b.interval.low) : std::nullopt;
}

/// A term that is used twice counts once.
int steps_in(const BodyTerm& root) {
  std::set<const BodyTerm*> seen;
  for (std::vector pending{&root}; !pending.empty();) {
    const BodyTerm* term = pending.back();
    pending.pop_back();
    if (!seen.insert(term).second) continue;
    for (const TermRef& operand : term->operands) pending.push_back(operand.get());
  }
  return static_cast<int>(seen.size());
}

}  // namespace

TensorRef term_cell(BodyTerm term, const Span& span) {
  for (const TermRef& operand : term.operands) {
    term.depth = std::max(term.depth, operand->depth + 1);
    term.most_steps += operand->most_steps;
  }
  if (term.most_steps > limit::kFormulaSteps) term.most_steps = steps_in(term);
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
  if (term.kind == Kind::Int) {
    term.interval = interval_of(function, intervals);
    const bool may_wrap = !term.interval.is_within(-limit::kCount, limit::kCount) &&
                          function != Min && function != Max;
    if (!may_wrap) term.at_most = bound_of(function, *term.operands.front(), *term.operands.back());
  }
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

void BodyMaker::add_result(const std::string& name, const Value& value) {
  body_.results.push_back({name, node_of(term_of(value, span_))});
}

std::shared_ptr<const Graph> BodyMaker::finish() && {
  return body_.results.empty() ? nullptr : std::make_shared<const Graph>(std::move(body_));
}

int BodyMaker::operand_for(const BodyTerm& item) {
  if (item.table == state_) {
    const auto row = slots_.find(item.operands[0]);
    if (row != slots_.end() && row->second == variable::kColumn) return kNone;
    fail(Fault::Misplaced, span_, "a loop's state", "with its own row as its first index");
  }
  if (item.table->term) fail(Fault::DependsOnIndex, span_, "be used outside its own formula");
  const auto place =
      std::find(operands_.begin() + first_read_, operands_.end(), item.table) - operands_.begin();
  if (place == std::ssize(operands_)) operands_.push_back(item.table);
  if (place >= limit::kFormulaTensors) {
    fail(Fault::PastLimit, span_, limit::kFormulaTensors, "tensors in a formula");
  }
  return static_cast<int>(place);
}

NodeId BodyMaker::node_of(const TermRef& term) {
  if (const auto known = nodes_.find(term); known != nodes_.end()) return known->second;
  check_stack(span_);
  if (body_.size() >= limit::kFormulaSteps) {
    fail(Fault::PastLimit, span_, limit::kFormulaSteps, "steps in a formula");
  }
  Node node{term->op, {}, {term->kind}, span_};
  std::span<const TermRef> operands = term->operands;
  if (node.is<op::Input>()) {
    const auto slot = slots_.find(term);
    if (slot == slots_.end()) fail(Fault::DependsOnIndex, span_, "be used outside its own formula");
    return nodes_[term] = BodyBuilder(body_).variable(slot->second);
  }
  if (auto* fold = std::get_if<op::Fold>(&node.op)) {
    fold->slot = variable::kFirstCounter + folds_++;
    if (fold->slot >= variable::kCount) {
      fail(Fault::PastLimit, span_, folds_ - 1, "sums and maxima in a formula");
    }
    slots_[operands.back()] = fold->slot;
    operands = operands.first(3);
  }
  if (auto* item = std::get_if<op::Item>(&node.op)) item->operand = operand_for(*term);
  for (const TermRef& operand : operands) node.operands.push_back(node_of(operand));
  return nodes_[term] = body_.add(std::move(node));
}

}  // namespace logos::frontend
