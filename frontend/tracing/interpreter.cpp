// Sentences and expressions.
#include "frontend/tracing/interpreter.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "frontend/faults.h"
#include "frontend/tracing/call.h"
#include "ir/interruption.h"

namespace logos::frontend {

Interpreter::Flow Interpreter::execute(const Block& block) {
  Flow flow = Flow::Next;
  for (const Statement& statement : block.statements) {
    flow = execute(statement);
    if (flow != Flow::Next) break;
  }
  for (const VariableId id : block.variables) release(id);
  return flow;
}

Interpreter::Flow Interpreter::execute(const Statement& statement) {
  const int64_t most = outside_.environment().most_traced_sentences;
  if (!builder_.can_run() && ++sentences_traced_ > most) {
    throw Failure(diagnose(Fault::PastLimit, statement.span, most, "sentences in one graph"),
                  /*ends_program=*/true);
  }
  ++sentences_run_;
  Interruptible::poll();
  check_stack(statement.span);
  // The prelude's ops and faults are those of the sentence that called it.
  if (!frame_->function->is_in_prelude()) builder_.set_sentence(statement.span);
  return std::visit([this](const auto& form) { return execute(form); }, statement.form);
}

Interpreter::Flow Interpreter::execute(const Let& let) {
  const VariableInfo& info = frame_->function->variables[let.variable];
  frame_->declaring = &let;
  auto variable = std::make_shared<Variable>(taken_as(info.type, *let.value, evaluate(*let.value)));
  Value& value = variable->value;
  if (info.type != nullptr) conform(value, *info.type, '`' + info.name + '`', let.value->span);

  const bool is_state = let.value->has_role(Role::StateDeclaration);
  const auto holds_it = [&](const VariableRef& state) {
    return tensor_in(state->value) == tensor_in(value);
  };
  if (const auto known = is_state ? std::ranges::find_if(states_, holds_it) : states_.end();
      known != states_.end()) {
    announce(info, value);
    frame_->variables[let.variable] = *known;
    return Flow::Next;
  }
  variable->is_computed = let.value->as<Value>() == nullptr && !is_state &&
                          !let.value->has_role(Role::Declaration) &&
                          !let.value->has_role(Role::InputDeclaration);
  name_tensor(value, info.name);
  announce(info, value);
  if (const TensorRef tensor = tensor_in(value)) {
    if (is_in_entry() && !builder_.can_run() &&
        listed_.emplace(let.variable, builder_.describe(value)).second) {
      names_.push_back({info.name, builder_.describe(value), info.span});
    }
    if (!variable->is_computed) variable->format = tensor->format;
    if (is_state) {
      variable->state_name = tensor->name;
      if (!builder_.can_run()) variable->first_state = tensor;
      states_.push_back(variable);
    }
  }
  frame_->variables[let.variable] = std::move(variable);
  return Flow::Next;
}

void Interpreter::name_tensor(const Value& value, const std::string& name) {
  const TensorRef tensor = tensor_in(value);
  if (!tensor || frame_->function->is_in_prelude()) return;
  // What a function returned is better known by the name that its caller gives it.
  const bool is_computed = tensor->node != kNone && !builder_.graph()[tensor->node].is_leaf();
  if (is_computed && tensor.use_count() == 2) tensor->name.clear();
  builder_.name(tensor, name);
}

void Interpreter::announce(const VariableInfo& variable, const Value& value) {
  const auto& on_tensor = outside_.environment().on_tensor;
  if (!on_tensor || !is<TensorRef>(value) || is_term(value) || frame_->function->is_in_prelude())
    return;
  on_tensor(variable.span, builder_.describe(value), std::get<TensorRef>(value)->origin);
}

Interpreter::Flow Interpreter::execute(const If& conditional) {
  for (const Branch& branch : conditional.branches) {
    if (branch.condition == nullptr ||
        std::get<bool>(evaluate_as(Base::Bool, *branch.condition, "a condition"))) {
      return execute(branch.body);
    }
  }
  return Flow::Next;
}

Interpreter::Flow Interpreter::execute(const While& loop) {
  const Span& sentence = builder_.sentence();
  const int64_t sentences_before = sentences_run_;
  Flow flow = Flow::Next;
  while (flow == Flow::Next &&
         std::get<bool>(evaluate_as(Base::Bool, *loop.condition, "a condition"))) {
    if (!loop.can_end && sentences_run_ - sentences_before > limit::kEndlessSentences) {
      Diagnostic diagnostic = diagnose(Fault::PastLimit, sentence, limit::kEndlessSentences,
                                       "sentences in a loop that nothing can end");
      diagnostic.help = "change a name that its condition reads, or leave it with `Break`";
      throw Failure(std::move(diagnostic), /*ends_program=*/true);
    }
    flow = execute(loop.body);
    builder_.flush_if_long();
    builder_.set_sentence(sentence);
  }
  return flow == Flow::Return ? flow : Flow::Next;
}

Interpreter::Flow Interpreter::execute(const Repeat& loop) {
  constexpr std::string_view kRunsOver = "what a loop runs over";
  Flow flow = Flow::Next;
  const auto run_with = [&](Value item) {
    frame_->variables[loop.variable] = std::make_shared<Variable>(std::move(item));
    flow = execute(loop.body);
    builder_.flush_if_long();
    return flow == Flow::Next;
  };
  if (loop.first != nullptr) {
    const auto first = std::get<int64_t>(evaluate_as(Base::Int, *loop.first, "the first value"));
    const auto last = std::get<int64_t>(evaluate_as(Base::Int, *loop.last, "the last value"));
    for (int64_t counter = first; counter <= last; ++counter) {
      if (!run_with(counter) || counter == last) break;
    }
  } else if (const Value whole = evaluate_known(*loop.last, kRunsOver); is<ListRef>(whole)) {
    for (const Value& item : std::get<ListRef>(whole)->items()) {
      if (!run_with(item)) break;
    }
  } else if (is<TensorRef>(whole)) {
    const auto& tensor = std::get<TensorRef>(whole);
    const Tensor* data = contents(tensor);
    if (data == nullptr) fail_on_unknown({tensor->origin}, loop.last->span);
    for (int64_t index = 0; index < data->size(); ++index) {
      if (!run_with(item_at(tensor, index))) break;
    }
  } else {
    fail(Fault::WrongType, loop.last->span, kRunsOver, "a list", builder_.describe(whole));
  }
  return flow == Flow::Return ? flow : Flow::Next;
}

Interpreter::Flow Interpreter::execute(const Return& exit) {
  if (exit.value == nullptr) return Flow::Return;
  Value value = taken_as(frame_->function->result, *exit.value, evaluate(*exit.value));
  if (const Type* type = frame_->function->result) {
    conform(value, *type, "the result", exit.value->span);
  }
  frame_->returned = std::move(value);
  return Flow::Return;
}

Interpreter::Flow Interpreter::execute(const Break& /*exit*/) { return Flow::Break; }

Interpreter::Flow Interpreter::execute(const Command& command) {
  const auto* application = command.phrase->as<Application>();
  if (application != nullptr && application->phrase->function != nullptr) {
    call(*application->phrase->function, *command.phrase);
  } else {
    evaluate(*command.phrase);
  }
  return Flow::Next;
}

Value Interpreter::evaluate(const Expr& expr) {
  check_stack(expr.span);
  if (const auto* literal = expr.as<Value>()) return *literal;
  if (const auto* name = expr.as<Name>()) {
    const std::vector<NamedValue>& bound = frame_->bound;
    const auto inner =
        std::ranges::find(bound.rbegin(), bound.rend(), name->text, &NamedValue::name);
    if (inner != bound.rend()) return inner->value;
    Variable& variable = variable_of(expr);
    variable.is_read = true;
    if (frame_->phrases_under_way > 0 && is<TensorRef>(variable.value))
      frame_->outcomes[&expr] = {variable.value};
    return variable.value;
  }
  if (expr.as<Application>() != nullptr) {
    const Work before = builder_.work();
    const Span& sentence = builder_.sentence();
    ++frame_->phrases_under_way;
    Value value;
    try {
      value = apply(expr);
    } catch (Failure& failure) {
      offer_regroupings(expr, sentence, failure.diagnostic);
      throw;
    }
    --frame_->phrases_under_way;
    note_outcome(expr, value, before);
    return value;
  }
  if (const auto* pronoun = expr.as<Pronoun>()) {
    const bool is_list =
        pronoun->antecedent->as<ListLiteral>() != nullptr && !pronoun->antecedent->operands.empty();
    const Expr& meant = is_list ? *pronoun->antecedent->operands[0] : *pronoun->antecedent;
    if (outcome_of(meant) == nullptr) {
      Value value = evaluate(meant);
      if (outcome_of(meant) == nullptr) return value;
    }
    const Outcome* earlier = outcome_of(meant);
    Outcome again{.value = earlier->value, .focus = earlier->focus};
    again.focus.selection = nullptr;
    return (frame_->outcomes[&expr] = std::move(again)).value;
  }
  if (const auto* text = expr.as<Interpolation>()) return interpolate(expr, *text);
  if (expr.as<ListLiteral>() == nullptr) throw Poisoned();
  Value list = evaluate_list(expr);
  // No phrase looks inside a list for a selection, so it would be lost.
  for (const Expr* item : expr.operands) {
    const Outcome* outcome = outcome_of(*item);
    if (outcome == nullptr || !outcome->focus.selection) continue;
    const Span& span = outcome->focus.source->span;
    fail(Fault::UnusedFocus, span, quoted(span), "some items",
         "a tensor's shape cannot depend on its values");
  }
  return list;
}

Value Interpreter::apply(const Expr& expr) {
  const Phrase& phrase = *expr.as<Application>()->phrase;
  if (phrase.function == nullptr) {
    note_as_real(expr, std::nullopt);
    Call operands(*this, expr);
    const Expr* outer = builder_.exchange_phrase(&expr);
    Value meaning = phrase.meaning(operands);
    builder_.exchange_phrase(outer);
    return meaning;
  }
  Value result = call(*phrase.function, expr);
  if (is<std::monostate>(result))
    fail(Fault::WrongType, expr.span, quoted(expr.span), "a value", "a call that returns nothing");
  return result;
}

Value Interpreter::taken_as(const Type* type, const Expr& expr, Value value) const {
  while (type != nullptr && type->base == Base::List) type = type->element;
  const bool takes_reals = type != nullptr && (type->base == Base::Real || type->base == Base::Any);
  return takes_reals ? as_real(expr, std::move(value)) : value;
}

void Interpreter::note_as_real(const Expr& expr, std::optional<Value> value) {
  if (value) {
    frame_->as_reals[&expr] = std::move(*value);
  } else {
    frame_->as_reals.erase(&expr);
  }
}

std::optional<Value> Interpreter::noted_as_real(const Expr& expr) const {
  const auto note = frame_->as_reals.find(&expr);
  return note == frame_->as_reals.end() ? std::nullopt : std::optional(note->second);
}

Value Interpreter::as_real(const Expr& expr, Value value) const {
  if (frame_->as_reals.empty()) return value;
  if (expr.as<ListLiteral>() == nullptr) return noted_as_real(expr).value_or(std::move(value));
  List& list = owned(std::get<ListRef>(value));
  for (size_t index = 0; index < expr.operands.size(); ++index) {
    list.change(
        index, [&](Value& item) { item = as_real(*expr.operands[index], item); }, expr.span);
  }
  return value;
}

int64_t Interpreter::fresh_seed() {
  // The first seed is 0. The others are far from the small seeds that people choose.
  constexpr uint64_t kStep = 0x9E3779B97F4A7C15;
  return static_cast<int64_t>(kStep * seeds_taken_++);
}

Value Interpreter::evaluate_list(const Expr& expr) {
  auto list = std::make_shared<List>();
  for (const Expr* item : expr.operands) list->push(settled(evaluate(*item)), item->span);
  const std::vector<Value>& items = list->items();
  if (!items.empty() && std::ranges::all_of(items, is<double>)) list->element = Base::Real;
  return list;
}

Value Interpreter::evaluate_with(const Expr& expr, const std::vector<NamedValue>& bound,
                                 bool as_formula) {
  // A fault ends the sentence, and the later ones must not find its names.
  struct Restorer {
    std::vector<NamedValue>& names;
    size_t count;
    int& depth;
    int depth_before = depth;
    ~Restorer() {
      names.resize(count);
      depth = depth_before;
    }
  } const restorer{frame_->bound, frame_->bound.size(), formula_depth_};
  formula_depth_ += as_formula ? 1 : 0;
  frame_->bound.insert(frame_->bound.end(), bound.begin(), bound.end());
  return evaluate(expr);
}

Value Interpreter::evaluate_start(const Expr& expr) {
  ++starts_under_way_;
  Value value = evaluate(expr);
  --starts_under_way_;
  return value;
}

Value Interpreter::evaluate_known(const Expr& expr, std::string_view role) {
  Value value = settled(evaluate(expr));
  if (is_term(value)) fail(Fault::DependsOnIndex, expr.span, fmt::format("be {}", role));
  require_known(value, expr.span);
  return value;
}

Value Interpreter::evaluate_as(Base base, const Expr& expr, std::string_view role) {
  Value value = looked_at(evaluate_known(expr, role), base == Base::Bool);
  require_known(value, expr.span);
  if (!convert_to(base, value)) {
    fail(Fault::WrongType, expr.span, role, name_of(base), builder_.describe(value));
  }
  return value;
}

Value Interpreter::settled(Value value) {
  const auto* pending = std::get_if<PendingInt>(&value);
  if (pending == nullptr) return value;
  const Tensor* data = contents(pending->cell);
  return data != nullptr ? Value(data->int_at(0)) : Unknown{pending->cell->origin};
}

Value Interpreter::looked_at(Value value, bool as_truth) {
  if (!is_single(value)) return value;
  const TensorRef& tensor = std::get<TensorRef>(value);
  const Tensor* data = contents(tensor);
  if (data == nullptr) return Unknown{tensor->origin};
  return as_truth ? Value(data->real_at(0) != 0) : item_of(*data, 0);
}

Value Interpreter::taken_as_number(Value value) {
  if (is_single(value))
    builder_.lose_track_of(std::get<TensorRef>(value),
                           "a computed value is taken as a plain number");
  return looked_at(std::move(value));
}

Value Interpreter::item_at(const TensorRef& tensor, int64_t index) {
  const TensorType& type = tensor->type;
  if (builder_.takes_gradients() && type.kind == Kind::Real) {
    const TensorRef column = builder_.reshape(tensor, type.items(), 1);
    return builder_.reshape(builder_.add(rows_from({index}), {column}, {Kind::Real}), {});
  }
  const Tensor* data = contents(tensor);
  return data != nullptr ? item_of(*data, index) : Unknown{tensor->origin};
}

const Tensor* Interpreter::contents(const TensorRef& tensor) {
  const Tensor* data = builder_.contents(tensor);
  if (data == nullptr) add_shown(tensor->name, tensor);
  return data;
}

void Interpreter::require_known(const Value& value, const Span& span) const {
  if (const auto* unknown = std::get_if<Unknown>(&value)) fail_on_unknown(*unknown, span);
  if (const auto* number = std::get_if<RunTimeInt>(&value)) {
    fail(Fault::RunTimeNumber, span, builder_.scalar(number->value.scalar).name);
  }
}

void Interpreter::fail_on_unknown(const Unknown& unknown, const Span& span) const {
  if (!faults_.empty()) throw Poisoned();  // Without those faults, it might have run.
  Diagnostic diagnostic = diagnose(Fault::NeedsRun, span);
  diagnostic.notes.push_back({unknown.origin, "the value is computed here"});
  throw Failure(std::move(diagnostic));
}

Variable& Interpreter::variable_of(const Expr& expr) {
  const auto* name = expr.as<Name>();
  if (name == nullptr) fail(Fault::NotAVariable, expr.span);
  if (name->variable == kNone) fail(Fault::UnknownName, expr.span, name->text);
  const VariableRef& variable = frame_->variables[name->variable];
  if (!variable || variable->is_poisoned) throw Poisoned();
  return *variable;
}

Variable& Interpreter::changing(const Expr& expr) {
  Variable& variable = variable_of(expr);
  if (variable.is_argument) fail(Fault::NotState, expr.span, expr.as<Name>()->text);
  variable.is_changed = true;
  return variable;
}

void Interpreter::assign(const Expr& expr, Value value, const Expr& source) {
  Variable& variable = variable_of(expr);
  const VariableInfo& info = frame_->function->variables[expr.as<Name>()->variable];
  if (info.type != nullptr) {
    value = taken_as(info.type, source, std::move(value));
    conform(value, *info.type, quoted(expr.span), expr.span);
  } else if (is<double>(variable.value) && is<int64_t>(value)) {
    value = to_real(as_real(source, value));
  }
  name_tensor(value, info.name);
  announce(info, value);

  if (!variable.state_name.empty()) {
    const TensorRef state = std::get<TensorRef>(variable.value);
    if (!is<TensorRef>(value) || std::get<TensorRef>(value)->type != state->type) {
      fail(Fault::WrongType, expr.span, "the new value of " + quoted(expr.span),
           builder_.describe(state->type), builder_.describe(value));
    }
    value = builder_.write_rows(state, {}, std::get<TensorRef>(value));
  } else if (auto* tensor = std::get_if<TensorRef>(&value);
             tensor != nullptr && (*tensor)->format != variable.format) {
    *tensor = builder_.round(*tensor, variable.format);
    builder_.name(*tensor, info.name);
  }
  variable.value = std::move(value);
  variable.is_changed = true;
  variable.is_read = false;
  variable.is_argument = false;
}

std::string Interpreter::name_being_declared(const Expr& expr) const {
  if (frame_->declaring == nullptr || frame_->declaring->value != &expr) return "";
  return frame_->function->variables[frame_->declaring->variable].name;
}

}  // namespace logos::frontend
