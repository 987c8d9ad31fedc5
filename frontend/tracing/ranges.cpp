#include "frontend/tracing/ranges.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/reading/program.h"

namespace logos::frontend {
namespace {

const TermRef* open_end_of(const BodyTerm& index) {
  const bool is_open = std::holds_alternative<op::Input>(index.op) && !index.operands.empty() &&
                       index.operands[1]->is_open_end();
  return is_open ? &index.operands[1] : nullptr;
}

}  // namespace

Bounds Ranges::of(const TermRef& term) {
  if (term->is_open_end()) {
    const Extent& length = length_to(term);
    if (length.is_fixed()) return {Interval::of(length.size, length.size)};
    return {Interval::of(builder_.scalar(length.scalar).min, length.size), length.actual()};
  }
  if (const auto known = known_.find(term); known != known_.end()) return known->second;
  const Bounds bounds = derived(*term);
  return known_[term] = bounds;
}

Bounds Ranges::derived(const BodyTerm& term) {
  if (term.kind == Kind::Real || term.operands.empty() || term.table)
    return {term.interval, term.at_most};
  if (const auto* fold = std::get_if<op::Fold>(&term.op)) {
    return {fold->reduction == op::Reduction::Max ? of(term.operands[2]).interval : Interval{}};
  }
  if (std::holds_alternative<op::Input>(term.op))
    return bounds_between(of(term.operands.front()), of(term.operands.back()));
  std::vector<Bounds> operands;
  for (const TermRef& operand : term.operands) operands.push_back(of(operand));
  return bounds_of_map(std::get<op::Map>(term.op).function, operands);
}

Axes Ranges::axes_to_check(const BodyTerm& item) {
  Axes axes = 0;
  const TensorType& type = item.table->type;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (of(item.operands[axis]).is_inside(type.shape[axis])) continue;
    axes |= 1U << axis;
    if (item.is_padded) continue;
    const Interval interval = of(item.operands[axis]).interval;
    const double end = interval.low < 1 ? interval.low : interval.high;
    const Span& span = item.index_sources[axis]->span;
    const std::string table = quoted(item.source->span);
    Diagnostic diagnostic = diagnose(
        Fault::IndexMayLeave, span, quoted(span),
        std::isfinite(end) ? format_real(end) : "anything", table,
        type.rank() == 2 ? axis_noun(2, axis) : fmt::format("on axis {} the places", axis + 1),
        builder_.spelled(type.shape[axis]), table.substr(1, table.size() - 2));
    if (!item.table->term)
      diagnostic.notes.push_back(
          {item.table->origin, fmt::format("{} is {}", table, builder_.describe(type))});
    throw Failure(std::move(diagnostic));
  }
  return axes;
}

const Extent& Ranges::length_to(const TermRef& open_end) const {
  const auto known = lengths_.find(open_end);
  if (known == lengths_.end())
    fail(Fault::OpenRange, open_end->source->span, text_at(open_end->source->span), "");
  return known->second;
}

void Ranges::settle(const TermRef& open_end, const Extent& length) {
  lengths_[open_end] = length;
  known_.clear();
}

void Ranges::take_lengths(const std::vector<Use>& uses) {
  std::map<TermRef, Use> first_uses;
  // A padded tensor may be read past its end, so it has a say only where no other has.
  for (const bool is_padded : {false, true}) {
    for (const Use& use : uses) {
      const TermRef* end = open_end_of(*use.index());
      if (end == nullptr || use.item->is_padded != is_padded) continue;
      const Use& first = first_uses.try_emplace(*end, use).first->second;
      settle(*end, first.extent());
      if (first.extent() == use.extent() || first.item->is_padded != is_padded) continue;
      fail(Fault::LengthsDiffer, use.item->index_sources[use.axis]->span,
           text_at((*end)->source->span), builder_.spelled(first.extent()),
           quoted(first.item->source->span), builder_.spelled(use.extent()),
           quoted(use.item->source->span));
    }
  }
}

std::optional<Extent> Ranges::longest_inside(const TermRef& open_end,
                                             const std::vector<Use>& uses) {
  const auto fits = [&](const Extent& length) {
    settle(open_end, length);
    const bool is_inside = std::ranges::all_of(
        uses, [&](const Use& use) { return of(use.index()).is_inside(use.extent()); });
    lengths_.erase(open_end);
    known_.clear();
    return is_inside;
  };
  if (fits({limit::kCount})) return std::nullopt;
  for (const Use& use : uses) {
    if (use.extent().is_fixed()) continue;
    Diagnostic diagnostic =
        diagnose(Fault::OpenRange, open_end->source->span, text_at(open_end->source->span),
                 fmt::format(", since `{}` is given at run time", builder_.spelled(use.extent())));
    diagnostic.help +=
        ", and read from a padded tensor: an axis is as long as a run-time size, or fixed";
    throw Failure(std::move(diagnostic));
  }
  // Where even one place is too many, the check of that read says why.
  int64_t most = 1;
  for (int64_t step = limit::kCount / 2; step > 0; step /= 2) {
    if (fits({most + step})) most += step;
  }
  return Extent{most};
}

void Ranges::infer(const TermRef& root) {
  std::vector<Use> uses;
  for (const TermRef& term : terms_in(root)) {
    for (int axis = 0; term->table && axis < std::ssize(term->operands); ++axis)
      uses.push_back({term.get(), axis});
  }
  take_lengths(uses);
  for (bool has_progressed = true; has_progressed;) {
    std::map<TermRef, std::vector<Use>> deciding;
    for (const Use& use : uses) {
      std::vector<TermRef> open = terms_in(use.index());
      std::erase_if(open, [&](const TermRef& term) {
        return !term->is_open_end() || lengths_.contains(term);
      });
      if (open.size() == 1 && !use.item->is_padded) deciding[open[0]].push_back(use);
    }
    has_progressed = false;
    for (const auto& [end, own] : deciding) {
      const std::optional<Extent> length = longest_inside(end, own);
      if (length) settle(end, *length);
      has_progressed |= length.has_value();
    }
  }
}

}  // namespace logos::frontend
