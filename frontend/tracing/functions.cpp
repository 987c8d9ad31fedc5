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

}  // namespace

Value Interpreter::call(const Function& function, const Expr& expr) {
  if (calls_.size() >= limit::kCallDepth) {
    fail(Fault::PastLimit, expr.span, limit::kCallDepth, "calls in progress");
  }
  Frame frame{&function, std::vector<VariableRef>(function.variables.size())};
  for (size_t index = 0; index < function.parameters.size(); ++index) {
    const Parameter& parameter = function.parameters[index];
    const Expr& argument = *expr.operands[index];
    VariableRef& variable = frame.variables[parameter.variable];
    if (parameter.is_state) {
      if (variable_of(argument).is_argument) changing(argument);
      variable = frame_->variables[argument.as<Name>()->variable];
    } else {
      variable = std::make_shared<Variable>(
          taken_as(function.variables[parameter.variable].type, argument, evaluate(argument)));
      variable->is_argument = is<TensorRef>(variable->value);
    }
  }

  Frame* const caller = std::exchange(frame_, &frame);
  const Span& sentence = builder_.sentence();
  // Every name gets its value before a dimension such as `H * d` is worked out from it.
  for (const bool names_only : {true, false}) {
    for (size_t index = 0; index < function.parameters.size(); ++index) {
      const VariableInfo& info = function.variables[index];
      if (info.type == nullptr) throw Poisoned();
      Value& value = frame.variables[index]->value;
      if (info.type->base != Base::Tensor && info.type->base != Base::List && !is_single(value) &&
          convert_to(info.type->base, value)) {
        continue;
      }
      const std::string what = fmt::format("the `{}` of `{}`", info.name, function.name);
      const Span& span = expr.operands[index]->span;
      if (names_only && is<TensorRef>(value) && info.type->base == Base::Tensor) {
        check_dimensions(value, *info.type, what, span, /*names_only=*/true);
      } else {
        conform(value, *info.type, what, span);
        announce(info, value);
      }
    }
  }

  calls_.push_back(&expr.span);
  const bool leaves_program =
      sentence.source == entry_.span.source && function.span.source != sentence.source;
  if (leaves_program) builder_.set_caller(std::make_shared<const Span>(sentence));
  execute(function.body);
  if (leaves_program) builder_.set_caller(nullptr);
  if (function.result != nullptr && is<std::monostate>(frame.returned)) {
    fail(Fault::WrongType, function.span, "the result", name_of(function.result->base),
         "missing: the function ends without `Return`");
  }
  calls_.pop_back();
  builder_.set_sentence(sentence);
  frame_ = caller;
  return std::move(frame.returned);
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
