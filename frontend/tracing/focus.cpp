// Works out which axes and items a phrase applies to: its *focus*. Words such as `each row of X`,
// `along axis 2` and `where C` set it, in the same way for every phrase. It passes outwards through
// elementwise phrases, as in `the sum of the squares of each row of X`, until a phrase uses it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "frontend/tracing/interpreter.h"
#include "frontend/tracing/rewording.h"

namespace logos::frontend {
namespace {

Value list_of(const std::vector<int64_t>& numbers) {
  auto list = std::make_shared<List>();
  for (const int64_t number : numbers) list->push(number, {});
  return list;
}

std::vector<int64_t> numbers_in(const Value& value, const Span& span) {
  if (const auto* number = std::get_if<int64_t>(&value)) return {*number};
  std::vector<int64_t> numbers;
  const auto* list = std::get_if<ListRef>(&value);
  if (list == nullptr || !std::ranges::all_of((*list)->items(), is<int64_t>))
    fail(Fault::WrongType, span, "an axis", "an Int", "something else");
  for (const Value& item : (*list)->items()) numbers.push_back(std::get<int64_t>(item));
  return numbers;
}

std::vector<int64_t> long_axes(const TensorType& type) {
  std::vector<int64_t> axes;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis].size > 1) axes.push_back(axis + 1);
  }
  return axes;
}

/// Each from 1 to `rank`, in order.
std::vector<int64_t> counted(std::vector<int64_t> axes, int rank, const Span& span,
                             const std::string& shape, const Span& sentence) {
  if (axes.empty()) {
    axes.resize(rank);
    std::iota(axes.begin(), axes.end(), 1);
  }
  for (int64_t& axis : axes) {
    if (axis != 0 && axis >= -rank && axis <= rank) {
      axis += axis < 0 ? rank + 1 : 0;
      continue;
    }
    Diagnostic diagnostic = diagnose(Fault::NoSuchAxis, span, "this tensor", axis, shape);
    if (axis == 0) offer(diagnostic, sentence, span, with_numbers_from_one(text_at(span)));
    throw Failure(std::move(diagnostic));
  }
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end())
    fail(Fault::Malformed, span, "each axis once", quoted(span));
  return axes;
}

[[noreturn]] void fail_on_unused(const Focus& focus, const Phrase& phrase) {
  fail(Fault::UnusedFocus, focus.source->span, quoted(focus.source->span),
       focus.selection ? "some items" : "an axis",
       fmt::format("`{}` works on the whole tensor", phrase.form));
}

/// `the entropy of the softmax of each row of X`.
[[noreturn]] void fail_on_spent(const Expr& expr, const Focus& spent, const Span& sentence) {
  Diagnostic diagnostic =
      diagnose(Fault::TwoReadings, expr.span,
               fmt::format("{} may be meant for this phrase too, or only for the inner one",
                           quoted(spent.source->span)));
  if (const Expr* subject = subject_of(expr)) {
    const std::string inner =
        text_with(expr.span, subject->span, '(' + text_at(subject->span) + ')');
    const std::string axes = fmt::format(" along axis {}", fmt::join(*spent.axes, " and "));
    const bool is_named = spent.axes->size() == 1 && spent.keeps_axes;
    offer(diagnostic, sentence, expr.span,
          inner + (!is_named                   ? axes
                   : spent.axes->front() == -1 ? " in each row"
                                               : " in each column"));
    offer(diagnostic, sentence, expr.span, inner + " overall");
  }
  throw Failure(std::move(diagnostic));
}

/// `the sum of each row of X along axis 1`.
void check_agreement(const Outcome& operand, const Expr& aside, const Focus& said) {
  const Focus& own = operand.focus;
  if (!own.keeps_axes || !own.axes || own.axes->size() != 1 || !said.axes || said.axes->empty())
    return;
  const int rank = tensor_in(operand.value)->type.rank();
  const auto from_one = [&](int64_t axis) { return axis < 0 ? rank + 1 + axis : axis; };
  if (said.axes->size() == 1 &&
      (said.axes->front() == 0 || from_one(said.axes->front()) == from_one(own.axes->front()))) {
    return;  // Axis 0 has an error of its own, which offers to count from 1.
  }
  fail(Fault::Malformed, aside.span, "the axes once",
       fmt::format("{} as well as {}", quoted(aside.span), quoted(own.source->span)));
}

}  // namespace

TensorRef subject_among(const std::vector<VariableRef>& arguments) {
  TensorRef subject;
  for (const VariableRef& argument : arguments) {
    if (!argument) continue;
    const auto* list = std::get_if<ListRef>(&argument->value);
    const Value& value = list && !(*list)->items().empty() ? (*list)->items()[0] : argument->value;
    const auto* tensor = std::get_if<TensorRef>(&value);
    if (tensor != nullptr && (!subject || (*tensor)->type.rank() > subject->type.rank()))
      subject = *tensor;
  }
  return subject;
}

const Outcome* Interpreter::outcome_of(const Expr& expr) const {
  const auto found = frame_->outcomes.find(&expr);
  return found == frame_->outcomes.end() ? nullptr : &found->second;
}

void Interpreter::note_outcome(const Expr& expr, const Value& value, const Work& before) {
  const std::optional<Focus> pointed = std::exchange(frame_->pointed, std::nullopt);
  if (is<TensorRef>(value) && !is_term(value)) {
    const Work total = builder_.work() - before;
    Outcome outcome{value, total, total};
    for (std::vector pending = expr.operands; !pending.empty();) {
      const Expr* operand = pending.back();
      pending.pop_back();
      if (operand == nullptr) continue;
      if (const Outcome* part = outcome_of(*operand)) outcome.own = outcome.own - part->total;
      if (operand->as<ListLiteral>() != nullptr)
        pending.insert(pending.end(), operand->operands.begin(), operand->operands.end());
    }
    if (pointed) {
      outcome.focus = *pointed;
      outcome.own = {};
    } else if (expr.as<Application>()->is_free) {
      check_focus_passes(expr, outcome);
    }
    if (outcome.focus.selection && frame_->phrases_under_way == 0) {
      fail(Fault::UnusedFocus, outcome.focus.source->span, quoted(outcome.focus.source->span),
           "some items", "a tensor's shape cannot depend on its values");
    }
    frame_->outcomes[&expr] = std::move(outcome);
    if (!frame_->function->is_in_prelude()) check_reading(expr);
  } else if (const Focus focus = focus_of_operands(expr);
             focus.selection || (focus.axes && !focus.axes->empty() && !focus.is_spent)) {
    // A command, such as `Show`, takes a whole tensor as it is.
    const Phrase& phrase = *expr.as<Application>()->phrase;
    if (phrase.axes_slot == kNone && (focus.selection || phrase.level != Level::Sentence))
      fail_on_unused(focus, phrase);
  }
  if (frame_->phrases_under_way == 0) frame_->outcomes.clear();
}

Focus Interpreter::focus_of_operands(const Expr& expr) const {
  Focus focus;
  for (const Expr* operand : expr.operands) {
    const Outcome* outcome = operand != nullptr ? outcome_of(*operand) : nullptr;
    if (outcome == nullptr || outcome->focus.source == nullptr) continue;
    const Focus& own = outcome->focus;
    if (focus.source == nullptr) focus.source = own.source;
    if (focus.selection && own.selection && focus.selection != own.selection) {
      fail(Fault::UnusedFocus, own.source->span, quoted(own.source->span), "some items",
           fmt::format("so does {}, and the two need not line up", quoted(focus.source->span)));
    }
    if (!focus.selection) focus.selection = own.selection;
    if (own.axes && (!focus.axes || focus.axes->empty())) {
      focus.axes = own.axes;
      focus.keeps_axes = own.keeps_axes;
      focus.is_spent = own.is_spent;
    }
  }
  return focus;
}

void Interpreter::check_focus_passes(const Expr& expr, Outcome& outcome) const {
  const Phrase& phrase = *expr.as<Application>()->phrase;
  Focus focus = focus_of_operands(expr);
  if (phrase.selection_slot != kNone) focus.selection = nullptr;
  if (!focus.axes && !focus.selection) return;
  if (phrase.axes_slot == kNone && outcome.own.others == 0 && outcome.own.moves == 0) {
    outcome.focus = focus;
    return;
  }
  const TensorType& type = tensor_in(outcome.value)->type;
  const TensorType& before = tensor_in(frame_->outcomes.at(focus.source).value)->type;
  // A norm or a matrix multiplication treats each row separately anyway.
  const bool keeps_rows = focus.axes == std::vector<int64_t>{-1} && type.has_rows_of(before);
  if (!focus.selection &&
      (phrase.axes_slot != kNone || focus.is_spent || focus.axes->empty() || keeps_rows)) {
    focus.is_spent = true;
    if (type.shape == before.shape && !focus.axes->empty()) outcome.focus = focus;
    return;
  }
  fail_on_unused(focus, phrase);
}

/// The focus for a phrase. It comes from the operands, unless an aside such as `along axis 2`
/// overrides it.
Focus Interpreter::focus_for(const Expr& expr) {
  const Phrase& phrase = *expr.as<Application>()->phrase;
  Focus focus = focus_of_operands(expr);
  const Focus spent = focus.is_spent ? focus : Focus{};
  if (focus.is_spent) focus = {.selection = focus.selection};
  const Expr* named_axes = nullptr;
  for (const int slot : {phrase.axes_slot, phrase.selection_slot}) {
    if (slot == kNone || expr.operands[slot] == nullptr) continue;
    for (const Expr* aside : expr.operands[slot]->operands) {
      evaluate(*aside);
      const Outcome* outcome = outcome_of(*aside);
      if (outcome == nullptr) continue;
      const Focus& own = outcome->focus;
      if (slot == phrase.selection_slot) {
        focus.selection = focus.selection && focus.selection != own.selection
                              ? both_selections(focus.selection, own.selection)
                              : own.selection;
        continue;
      }
      focus.keeps_axes |= own.keeps_axes;
      if (own.source != aside) continue;
      if (named_axes != nullptr && focus.axes != own.axes)
        fail(Fault::Malformed, aside->span, "the axes once", quoted(aside->span) + " as well");
      if (focus.axes && std::ranges::count(expr.operands, focus.source) > 0)
        check_agreement(*outcome_of(*focus.source), *aside, own);
      focus.axes = own.axes;
      focus.source = named_axes = aside;
    }
  }
  const bool reduces = phrase.axes_slot != kNone &&
                       phrase.function->parameters[phrase.axes_slot].use == Use::ReducedAxes;
  if (reduces) check_pairing(expr);
  if (spent.axes && reduces && named_axes == nullptr)
    fail_on_spent(expr, spent, builder_.sentence());
  return focus;
}

/// `each row of X with each row of Y` may mean the rows that match, or every pair.
void Interpreter::check_pairing(const Expr& expr) const {
  std::vector<const Expr*> pointing;
  for (const Expr* operand : expr.operands) {
    const Outcome* outcome = operand != nullptr ? outcome_of(*operand) : nullptr;
    if (outcome != nullptr && outcome->focus.source == operand && outcome->focus.keeps_axes)
      pointing.push_back(operand);
  }
  if (pointing.size() < 2) return;
  Diagnostic diagnostic =
      diagnose(Fault::TwoReadings, expr.span, "it may be of those that match, or of every pair");
  offer(diagnostic, builder_.sentence(), pointing[1]->span,
        text_at(pointing[1]->operands[0]->span));
  throw Failure(std::move(diagnostic));
}

/// Passes the focus to the function's `Axes` and `Selection` parameters. Returns the axes that the
/// result must drop, if any.
std::optional<Axes> Interpreter::bind_focus(const Expr& expr, const Focus& focus, Frame& frame) {
  const Phrase& phrase = *expr.as<Application>()->phrase;
  const TensorRef subject = subject_among(frame.variables);
  if (!subject) fail(Fault::WrongType, expr.span, "what this applies to", "a tensor", "not");
  const TensorType& type = subject->type;
  if (phrase.selection_slot != kNone && focus.selection) {
    if (logos::common_shape(type.shape, focus.selection->type.shape) != type.shape) {
      fail(Fault::CannotRepeat, expr.span, builder_.shape_of(type),
           builder_.shape_of(focus.selection->type));
    }
    frame.variables[phrase.selection_slot]->value = focus.selection;
  }
  if (phrase.axes_slot == kNone) return std::nullopt;

  const Use use = frame.function->parameters[phrase.axes_slot].use;
  Value& bound = frame.variables[phrase.axes_slot]->value;
  const bool has_default = !is<std::monostate>(bound);
  const bool takes_one = use >= Use::Axis;
  const bool is_vector = use != Use::NewAxis && long_axes(type).size() == 1;
  std::vector<int64_t> axes = has_default ? numbers_in(bound, expr.span) : std::vector<int64_t>{};
  if (focus.axes) {
    axes = *focus.axes;
  } else if (takes_one && !has_default && long_axes(type).size() > 1) {
    Diagnostic diagnostic =
        diagnose(Fault::TwoReadings, expr.span, "it does not say along which axis it goes");
    for (const char* words : {" along each row", " down each column", " overall"})
      offer(diagnostic, builder_.sentence(), expr.span, text_at(expr.span) + words);
    throw Failure(std::move(diagnostic));
  }
  // A single row or column has only one way to go.
  const bool goes_last = !focus.axes && axes == std::vector<int64_t>{-1};
  if (is_vector && (axes.empty() ? takes_one : goes_last && type.rank() <= 2))
    axes = long_axes(type);

  const bool is_flat = type.rank() == 0 || (use == Use::Axis && axes.empty());
  for (const VariableRef& argument : is_flat ? frame.variables : std::vector<VariableRef>{}) {
    if (argument && tensor_in(argument->value) == subject)
      argument->value = builder_.reshape(subject, {{type.items()}});
  }
  const Span& span = focus.axes ? focus.source->span : expr.span;
  axes = counted(axes, (is_flat ? 1 : type.rank()) + (use == Use::NewAxis ? 1 : 0), span,
                 builder_.shape_of(type), builder_.sentence());
  if (takes_one && axes.size() > 1) fail(Fault::Malformed, span, "one axis", axes.size());
  bound = takes_one ? Value(axes[0]) : list_of(axes);
  if (use != Use::ReducedAxes || focus.keeps_axes) return std::nullopt;
  Axes lost = 0;
  for (const int64_t axis : axes) lost |= 1U << (axis - 1);
  return lost;
}

/// For a function that has returned axes or a selection: its subject, with that noted.
Value Interpreter::pointing(const Expr& expr, Frame& frame) {
  const Phrase& phrase = *expr.as<Application>()->phrase;
  Focus focus = phrase.is_aside() ? Focus{} : focus_of_operands(expr);
  if (phrase.points == Points::Selection) {
    const TensorRef chosen = tensor_in(frame.returned);
    if (!chosen) {
      fail(Fault::WrongType, expr.span, "a condition on items", "a tensor",
           builder_.describe(frame.returned));
    }
    focus.selection = focus.selection ? both_selections(focus.selection, chosen) : chosen;
    focus.source = &expr;
  } else if (is<std::monostate>(frame.returned)) {
    focus.keeps_axes = phrase.points == Points::KeptAxes;
  } else if (std::vector<int64_t> axes = numbers_in(frame.returned, expr.span);
             !axes.empty() || !focus.axes || focus.is_spent) {
    // In `all the entries of each row`, the rows stand.
    focus = {std::move(axes), phrase.points == Points::KeptAxes, false, focus.selection, &expr};
  }
  frame_->pointed = std::move(focus);
  return frame.variables[phrase.implied_slot != kNone ? phrase.implied_slot : 0]->value;
}

TensorRef Interpreter::both_selections(const TensorRef& one, const TensorRef& other) {
  if (!common_shape({one, other})) {
    fail(Fault::CannotRepeat, builder_.sentence(), builder_.shape_of(one->type),
         builder_.shape_of(other->type));
  }
  return builder_.map(Pointwise::Where, {one, other, int64_t{0}});
}

}  // namespace logos::frontend
