// Calls of a program's own functions, and the types that their headings state.
#include <fmt/format.h>

#include <utility>

#include "frontend/faults.h"
#include "frontend/tracing/interpreter.h"

namespace logos::frontend {
namespace {

std::optional<Position> as_count(const Value& value) {
  if (const auto* number = std::get_if<RunTimeInt>(&value)) return number->value;
  return is<int64_t>(value) ? std::optional(Position{std::get<int64_t>(value)}) : std::nullopt;
}

/// A dimension that only an absent tensor names is not given either.
void leave_dimensions_out(const Function& function, std::vector<VariableRef>& variables) {
  for (size_t index = 0; index < function.parameters.size(); ++index) {
    if (!is<std::monostate>(variables[index]->value)) continue;
    for (const Expr* dimension : function.variables[index].type->shape) {
      const auto* name = dimension->as<Name>();
      if (name != nullptr && !variables[name->variable])
        variables[name->variable] = std::make_shared<Variable>(Value{});
    }
  }
}

}  // namespace

Value Interpreter::argument_for(const Function& function, size_t index, const Expr& call) {
  const Use use = function.parameters[index].use;
  const Expr* argument = call.operands[index];
  if (use == Use::Itemwise) return call.as<Application>() && call.as<Application>()->says_items;
  if (use == Use::Flag) return argument != nullptr;
  if (argument == nullptr || use >= Use::Selection) return {};
  Value value = evaluate(*argument);
  if (use != Use::List)
    return taken_as(function.variables[index].type, *argument, std::move(value));
  const auto* list = std::get_if<ListRef>(&value);
  const bool holds_one_list =
      list != nullptr && (*list)->items().size() == 1 && is<ListRef>((*list)->items()[0]);
  return holds_one_list ? (*list)->items()[0] : value;
}

void Interpreter::conform_arguments(const Function& function, const Expr& call) {
  // Every name gets its value before a dimension such as `H * d` is worked out from it.
  for (const bool names_only : {true, false}) {
    if (!names_only) leave_dimensions_out(function, frame_->variables);
    for (size_t index = 0; index < function.parameters.size(); ++index) {
      const VariableInfo& info = function.variables[index];
      if (info.type == nullptr) throw Poisoned();
      Value& value = frame_->variables[index]->value;
      if (const Expr* otherwise = function.parameters[index].otherwise;
          otherwise != nullptr && is<std::monostate>(value)) {
        value = taken_as(info.type, *otherwise, evaluate(*otherwise));
      }
      if (is<std::monostate>(value) || info.type->base == Base::Any ||
          (info.type->base != Base::Tensor && info.type->base != Base::List && !is_single(value) &&
           convert_to(info.type->base, value))) {
        continue;
      }
      const std::string what = fmt::format("the `{}` of `{}`", info.name, function.name);
      const Span& span = (call.operands[index] != nullptr ? call.operands[index] : &call)->span;
      if (names_only && is<TensorRef>(value) && info.type->base == Base::Tensor) {
        check_dimensions(value, *info.type, what, span, /*names_only=*/true);
      } else {
        conform(value, *info.type, what, span);
        announce(info, value);
      }
    }
  }
}

void Interpreter::run_body(const Function& function, const Expr& call) {
  const Span& sentence = builder_.sentence();
  const bool enters_prelude = function.is_in_prelude() && own_call() == &call;
  const bool leaves_program = !function.is_in_prelude() && sentence.source == entry_.span.source &&
                              function.span.source != sentence.source;
  calls_.push_back(&call.span);
  if (leaves_program) builder_.set_caller(std::make_shared<const Span>(sentence));
  if (enters_prelude) builder_.exchange_site(&call);
  execute(function.body);
  if (enters_prelude) builder_.exchange_site(nullptr);
  if (leaves_program) builder_.set_caller(nullptr);
  if (function.result != nullptr && is<std::monostate>(frame_->returned)) {
    fail(Fault::WrongType, function.span, "the result", name_of(function.result->base),
         "missing: the function ends without `Return`");
  }
  calls_.pop_back();
  builder_.set_sentence(sentence);
}

Value Interpreter::call(const Function& function, const Expr& expr) {
  if (calls_.size() >= limit::kCallDepth) {
    fail(Fault::PastLimit, expr.span, limit::kCallDepth, "calls in progress");
  }
  if (function.is_in_prelude()) function.read();
  if (function.parameters.size() != expr.operands.size()) throw Poisoned();
  Frame frame{.function = &function,
              .variables = std::vector<VariableRef>(function.variables.size()),
              .call = &expr,
              .caller = frame_};
  for (size_t index = 0; index < function.parameters.size(); ++index) {
    VariableRef& variable = frame.variables[index];
    if (const Expr* argument = expr.operands[index];
        function.parameters[index].is_state && argument != nullptr) {
      if (variable_of(*argument).is_argument) changing(*argument);
      variable = frame_->variables[argument->as<Name>()->variable];
    } else {
      variable = std::make_shared<Variable>(argument_for(function, index, expr));
      variable->is_argument = is<TensorRef>(variable->value);
    }
  }
  const auto* application = expr.as<Application>();
  const Phrase* phrase = application != nullptr ? application->phrase : nullptr;
  const bool takes_focus =
      phrase != nullptr && (phrase->axes_slot != kNone || phrase->selection_slot != kNone);
  const Focus focus = takes_focus ? focus_for(expr) : Focus{};

  Frame* const caller = std::exchange(frame_, &frame);
  conform_arguments(function, expr);
  const std::optional<Axes> lost = takes_focus ? bind_focus(expr, focus, frame) : std::nullopt;
  const TensorRef subject = lost ? subject_among(frame.variables) : nullptr;
  run_body(function, expr);
  frame_ = caller;

  if (phrase != nullptr && phrase->points != Points::Nothing) return pointing(expr, frame);
  const auto* result = std::get_if<TensorRef>(&frame.returned);
  if (!lost || result == nullptr || (*result)->type.rank() != subject->type.rank() ||
      (*result)->type != reduced((*result)->type, *lost, (*result)->type.kind)) {
    return std::move(frame.returned);
  }
  const TensorRef dropped = builder_.drop_axes(*result, *lost);
  dropped->reduced_from = subject;
  return dropped;
}

const Expr* Interpreter::own_call() const {
  const Frame* frame = frame_;
  while (frame->caller != nullptr && frame->caller->function->is_in_prelude())
    frame = frame->caller;
  return frame->call;
}

Value Interpreter::call_with(const Function& function, const std::vector<Value>& arguments) {
  if (!faults_.empty()) throw Error(faults_);
  std::deque<Expr> literals;
  Expr whole{function.span, Unreadable{}};
  for (const Value& argument : arguments)
    whole.operands.push_back(&literals.emplace_back(Expr{function.span, argument}));
  return call(function, whole);
}

void Interpreter::conform(Value& value, const Type& type, const std::string& what,
                          const Span& span) {
  if (type.base == Base::Real) value = settled(std::move(value));
  if (type.base == Base::Bool ||
      (type.base == Base::Int && !is_in_formula() && !holds_reals(value))) {
    value = looked_at(std::move(value), /*as_truth=*/type.base == Base::Bool);
  }
  if (!convert_to(type.base, value)) {
    fail(Fault::WrongType, span, what, name_of(type.base), builder_.describe(value));
  }
  if (type.element == nullptr) return check_dimensions(value, type, what, span, false);

  if (auto* list = std::get_if<ListRef>(&value)) {
    *list = conformed(*list, *type.element, what, span);
  } else if (const auto* tensor = std::get_if<TensorRef>(&value)) {
    const bool wants_int = type.element->base == Base::Int;
    if (((*tensor)->type.kind == Kind::Int) != wants_int) {
      fail(Fault::WrongType, span, what, wants_int ? "a tensor of Int" : "a tensor of Real",
           builder_.describe(value));
    }
    check_dimensions(value, type, what, span, false);
  }
}

ListRef Interpreter::conformed(const ListRef& list, const Type& element, const std::string& what,
                               const Span& span) {
  if (list->element == element.base) return list;
  if (list->converted && list->converted->element == element.base) return list->converted;
  auto copy = std::make_shared<List>();
  copy->element = element.base;
  const std::string each = "each item of " + what;
  for (Value item : list->items()) {
    conform(item, element, each, span);
    copy->push(std::move(item), span);
  }
  // The base says all that there is to say only of a scalar.
  if (element.base != Base::List && element.base != Base::Tensor) list->converted = copy;
  return copy;
}

void Interpreter::check_dimensions(const Value& value, const Type& type, const std::string& what,
                                   const Span& span, bool names_only) {
  if (type.shape.empty()) return;
  const TensorType& given = std::get<TensorRef>(value)->type;
  const auto rank = static_cast<int>(type.shape.size());
  for (int place = rank + 1; place <= given.rank(); ++place) {
    if (given.from_end(place).size == 1) continue;
    fail(Fault::WrongShape, span, what, fmt::format("of {} {}", rank, rank == 1 ? "axis" : "axes"),
         builder_.shape_of(given));
  }
  for (int axis = 0; axis < rank; ++axis) {
    const Expr* dimension = type.shape[axis];
    const Value found = length_of(given.from_end(rank - axis));
    const auto* name = dimension->as<Name>();
    if (name != nullptr && !frame_->variables[name->variable]) {
      frame_->variables[name->variable] = std::make_shared<Variable>(found);
      frame_->variables[name->variable]->origin = span;
    }
    if (names_only) continue;

    const Value wanted = settled(evaluate(*dimension));
    if (as_count(wanted) == as_count(found)) continue;
    const auto spelled = [&](const Value& count) {
      const auto* number = std::get_if<RunTimeInt>(&count);
      return number != nullptr ? builder_.scalar(number->value.scalar).name
                               : to_text(count).value_or("?");
    };
    const std::string equation =
        dimension->as<Value>() != nullptr ? "" : quoted(dimension->span) + " = ";
    Diagnostic diagnostic =
        diagnose(Fault::DimensionConflict, span, what, equation + spelled(wanted),
                 axis_noun(rank, axis), spelled(found));
    diagnostic.notes.push_back({dimension->span, "the dimension is stated here"});
    if (name != nullptr && frame_->variables[name->variable]->origin.source) {
      diagnostic.notes.push_back({frame_->variables[name->variable]->origin,
                                  fmt::format("`{}` is taken from this", name->text)});
    }
    throw Failure(std::move(diagnostic));
  }
}

}  // namespace logos::frontend
