#include "frontend/tracing/body_maker.h"

#include <algorithm>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "ir/body.h"

namespace logos::frontend {

void BodyMaker::add_result(const std::string& name, const Value& value) {
  const TermRef term = term_of(value, span_);
  ranges_.infer(term);
  body_.results.push_back({name, node_of(term)});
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
  if (term->is_open_end())
    return nodes_[term] = BodyBuilder(body_).run_time(ranges_.length_to(term).actual());
  Node node{term->op, {}, {term->kind}, span_};
  std::span<const TermRef> operands = term->operands;
  if (node.is<op::Input>()) {
    const auto slot = slots_.find(term);
    if (slot == slots_.end()) fail(Fault::DependsOnIndex, span_, "be used outside its own formula");
    return nodes_[term] = BodyBuilder(body_).variable(slot->second);
  }
  const double outer_terms = terms_;
  if (auto* fold = std::get_if<op::Fold>(&node.op)) {
    fold->slot = variable::kFirstCounter + folds_++;
    if (fold->slot >= variable::of_axis(kMostAxes)) {
      fail(Fault::PastLimit, span_, folds_ - 1, "sums and maxima in a formula");
    }
    const Interval first = ranges_.of(operands[0]).interval;
    const Interval last = ranges_.of(operands[1]).interval;
    if (!first.is_within(-limit::kCount, limit::kCount) ||
        !last.is_within(-limit::kCount, limit::kCount)) {
      fail(Fault::PastLimit, span_, limit::kCount, "for the ends of a range; clamp them");
    }
    terms_ *= std::max(last.low - first.high + 1, 1.0);
    if (terms_ > static_cast<double>(limit::kFoldTerms)) {
      fail(Fault::PastLimit, span_, limit::kFoldTerms, "terms in the sums or maxima of one item");
    }
    slots_[operands.back()] = fold->slot;
    operands = operands.first(3);
  }
  if (auto* item = std::get_if<op::Item>(&node.op)) {
    item->checked = ranges_.axes_to_check(*term);
    item->operand = operand_for(*term);
  }
  for (const TermRef& operand : operands) node.operands.push_back(node_of(operand));
  terms_ = outer_terms;
  return nodes_[term] = body_.add(std::move(node));
}

}  // namespace logos::frontend
