// The evaluator, which walks the syntax tree.
#include "runtime/text/jinja/template.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/diagnostic.h"
#include "ir/unicode.h"
#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/loop.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/printing.h"
#include "runtime/text/jinja/syntax.h"

namespace logos::jinja {
namespace {

/// The name under which the filters of a `set` or a `filter` tag find its body's text.
constexpr std::string_view kCaptured = "";

struct Scope;
using ScopePointer = std::shared_ptr<Scope>;

struct Scope {
  ScopePointer outer;
  MeteredVector<std::pair<std::string_view, Value>> variables{};

  Value* own(std::string_view name) {
    spend(variables.size() * (4 + name.size() / 32) / 32);
    for (auto& [each, value] : variables) {
      if (each == name) return &value;
    }
    return nullptr;
  }

  void set(std::string_view name, Value value) {
    if (Value* place = own(name)) {
      *place = std::move(value);
    } else {
      variables.emplace_back(name, std::move(value));
    }
  }
};

Value undefined(std::string_view name) {
  return Value::undefined(fmt::format("`{}` is undefined", name));
}

ScopePointer scope_for(const Block& block, const ScopePointer& outer) {
  ScopePointer scope = make_metered<Scope>(Scope{outer});
  for (const std::string& name : block.hidden) scope->variables.emplace_back(name, undefined(name));
  return scope;
}

/// The innermost expression or statement gives a Fault its line.
template <class Work>
auto at_line(int line, const Work& work) {
  try {
    const Descent descent;
    return work();
  } catch (Fault& fault) {
    if (fault.line == 0) fault.line = line;
    throw;
  }
}

enum class Flow : uint8_t { Onward, Break, Continue };

class Evaluator {
 public:
  explicit Evaluator(Entries variables) : globals_(std::move(variables)) {
    for (Entry& function : global_functions(heap_)) globals_.push_back(std::move(function));
  }

  Flow run(const Block& block, const ScopePointer& scope, Text& out) {
    for (const Statement& statement : block.statements) {
      const Flow flow = at_line(statement.line, [&] { return run(statement, scope, out); });
      if (flow != Flow::Onward) return flow;
    }
    return Flow::Onward;
  }

 private:
  Value look_up(std::string_view name, const ScopePointer& innermost) const {
    for (Scope* scope = innermost.get(); scope != nullptr; scope = scope->outer.get()) {
      if (const Value* value = scope->own(name)) return *value;
    }
    const Value* value = find_entry(globals_, name);
    return value != nullptr ? *value : undefined(name);
  }

  Value evaluate(const Expression& expression, const ScopePointer& scope) {
    return at_line(expression.line, [&] { return value_of(expression, scope); });
  }

  Value value_of(const Expression& expression, const ScopePointer& scope) {
    switch (expression.form) {
      case Expression::Constant: return expression.constant;
      case Expression::String: return Text(expression.text);
      case Expression::Name: return look_up(expression.text, scope);
      case Expression::Captured: return look_up(kCaptured, scope);
      case Expression::Call: return call(expression, scope, std::nullopt);
      case Expression::Filter:
      case Expression::Test: return filter_or_test(expression, scope);
      case Expression::Unary:
      case Expression::Binary: return operation(expression, scope);
      case Expression::Comparison: return comparison(expression, scope);
      case Expression::Conditional: return choice(expression, scope);
      default: return combination(expression, scope);
    }
  }

  /// The forms that need all their operands first.
  Value combination(const Expression& expression, const ScopePointer& scope) {
    Values values;
    values.reserve(expression.operands.size());
    for (const Expression& operand : expression.operands)
      values.push_back(evaluate(operand, scope));
    switch (expression.form) {
      case Expression::Attribute: return attribute_of(heap_, values[0], expression.text);
      case Expression::Item: return item_of(heap_, values[0], values[1]);
      case Expression::Slice: return slice_of(values[0], values[1], values[2], values[3]);
      case Expression::List: return values;
      case Expression::Tuple: return {std::move(values), Kind::Tuple};
      case Expression::Labelled: return values[0];
      default: break;
    }
    Entries entries;
    for (size_t at = 0; at < values.size(); at += 2) set_entry(entries, values[at], values[at + 1]);
    return entries;
  }

  Value operation(const Expression& expression, const ScopePointer& scope) {
    const std::string& symbol = expression.text;
    Value left = evaluate(expression.operands[0], scope);
    if (symbol == "not") return !left.is_true();
    if (expression.form == Expression::Unary) return negated(symbol == "-" ? left : negated(left));
    const bool is_logical = symbol == "and" || symbol == "or";
    if (is_logical && left.is_true() == (symbol == "or")) return left;
    const Value right = evaluate(expression.operands[1], scope);
    return is_logical ? right : arithmetic(symbol, left, right);
  }

  Value comparison(const Expression& expression, const ScopePointer& scope) {
    Value left = evaluate(expression.operands[0], scope);
    for (const Expression& next : std::span(expression.operands).subspan(1)) {
      Value right = evaluate(next.operands[0], scope);
      if (!holds(next.text, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value choice(const Expression& expression, const ScopePointer& scope) {
    const size_t chosen = evaluate(expression.operands[1], scope).is_true() ? 0 : 2;
    if (chosen < expression.operands.size()) return evaluate(expression.operands[chosen], scope);
    return Value::undefined("a condition is false and has no `else`");
  }

  Arguments arguments_of(const Expression& call, const ScopePointer& scope) {
    Arguments arguments;
    const auto add_named = [&](const Value& name, const Value& value) {
      if (find_entry(arguments.named, name.text().view()) != nullptr) {
        throw Fault(fmt::format("a call has the argument `{}` twice", name.text().view()));
      }
      arguments.named.push_back({name, value});
    };
    for (const Expression& argument : std::span(call.operands).subspan(1)) {
      const Value value = evaluate(argument, scope);
      if (argument.form != Expression::Labelled) {
        arguments.positional.push_back(value);
      } else if (argument.text == "*") {
        for (const Value& item : iterate(value)) arguments.positional.push_back(item);
      } else if (argument.text == "**") {
        for (const Entry& entry : value.entries()) add_named(entry.key, entry.value);
      } else {
        add_named(Text(argument.text), value);
      }
    }
    return arguments;
  }

  Value filter_or_test(const Expression& expression, const ScopePointer& scope) {
    const Value value = evaluate(expression.operands[0], scope);
    const Arguments arguments = arguments_of(expression, scope);
    if (expression.form == Expression::Test) return apply_test(expression.text, value, arguments);
    return apply_filter(heap_, expression.text, value, arguments);
  }

  Value call(const Expression& expression, const ScopePointer& scope,
             const std::optional<Value>& caller) {
    // A method that is called at once need not keep its string alive until the rendering ends.
    Heap methods;
    const Expression& callee = expression.operands[0];
    const Value function =
        callee.form == Expression::Attribute
            ? attribute_of(methods, evaluate(callee.operands[0], scope), callee.text)
            : evaluate(callee, scope);
    Arguments arguments = arguments_of(expression, scope);
    if (caller) set_entry(arguments.named, Text("caller"), *caller);
    return function.object().call(arguments);
  }

  Value macro(const Statement& definition, const ScopePointer& scope) {
    return heap_.function([this, &definition, scope](const Arguments& arguments) {
      const ScopePointer inner = scope_for(definition.blocks[0], scope);
      bind(definition, arguments, inner);
      Text out;
      run(definition.blocks[0], inner, out);
      return Value(std::move(out));
    });
  }

  void bind(const Statement& definition, const Arguments& arguments, const ScopePointer& scope) {
    Entries named = arguments.named;
    const auto take_named = [&](std::string_view name) -> std::optional<Value> {
      const Value* found = find_entry(named, name);
      if (found == nullptr) return std::nullopt;
      Value value = *found;
      std::erase_if(named, [&](const Entry& entry) { return entry.key.text().view() == name; });
      return value;
    };
    const Values& positional = arguments.positional;
    auto next = positional.begin();
    std::vector<const Expression*> defaults;
    for (const Expression& parameter : definition.parameters) {
      const std::optional<Value> given =
          next != positional.end() ? *next++ : take_named(parameter.text);
      scope->set(parameter.text, given ? *given : undefined(parameter.text));
      if (!given && parameter.form == Expression::Labelled) defaults.push_back(&parameter);
    }
    if (definition.uses_caller) {
      scope->set("caller", take_named("caller").value_or(undefined("caller")));
    }
    if (!definition.uses_varargs && next != positional.end()) {
      throw Fault("a macro is given too many arguments");
    }
    if (!definition.uses_kwargs && !named.empty()) {
      throw Fault(fmt::format("a macro does not take `{}`", named[0].key.text().view()));
    }
    if (definition.uses_varargs)
      scope->set("varargs", {Values(next, positional.end()), Kind::Tuple});
    if (definition.uses_kwargs) scope->set("kwargs", std::move(named));
    for (const Expression* each : defaults) scope->set(each->text, evaluate(*each, scope));
  }

  void assign(const Expression& target, const Value& value, const ScopePointer& scope) {
    if (target.form == Expression::Name) return scope->set(target.text, value);
    if (target.form == Expression::Attribute) {
      const Value holder = evaluate(target.operands[0], scope);
      auto* space = holder.is(Kind::Object) ? dynamic_cast<Namespace*>(&holder.object()) : nullptr;
      if (space == nullptr) throw holder.is_not("a namespace");
      return set_entry(space->entries, Text(target.text), value);
    }
    const Values items = iterate(value);
    if (items.size() != target.operands.size()) {
      throw Fault(fmt::format("{} values are unpacked into {} names", items.size(),
                              target.operands.size()));
    }
    for (size_t at = 0; at < items.size(); ++at) assign(target.operands[at], items[at], scope);
  }

  Flow run_loop(const Statement& statement, const Value& items, int64_t depth,
                const ScopePointer& scope, Text& out) {
    const Expression& target = statement.expressions[0];
    Loop* loop = heap_.make<Loop>(heap_, iterate(items), depth);
    if (statement.expressions.size() > 2) {
      loop->admits = [&](const Value& item) {
        const ScopePointer inner = scope_for({}, scope);
        assign(target, item, inner);
        return evaluate(statement.expressions[2], inner).is_true();
      };
    }
    if (statement.is_recursive) {
      loop->recurse = [&](const Value& inner_items) {
        Text text;
        run_loop(statement, inner_items, depth + 1, scope, text);
        return Value(std::move(text));
      };
    }
    if (items.is(Kind::Generator)) items.sequence().is_in_a_loop = true;
    // Jinja runs `else` unless the body has run to its end at least once.
    bool has_run = false;
    Flow flow = Flow::Onward;
    for (std::optional<Value> item; flow != Flow::Break && (item = loop->advance());) {
      const ScopePointer inner = scope_for(statement.blocks[0], scope);
      inner->set("loop", loop);
      assign(target, *item, inner);
      flow = run(statement.blocks[0], inner, out);
      has_run |= flow == Flow::Onward;
    }
    loop->finish();
    if (items.is(Kind::Generator)) items.sequence().is_in_a_loop = flow == Flow::Break;
    if (has_run || statement.blocks.size() == 1) return Flow::Onward;
    return run(statement.blocks[1], scope_for(statement.blocks[1], scope), out);
  }

  /// Prints or sets a value, which may be made of what the statement's own block writes.
  Flow deliver(const Statement& statement, const ScopePointer& scope, Text& out) {
    ScopePointer source = scope;
    if (!statement.blocks.empty()) {
      source = scope_for(statement.blocks[0], scope);
      Text captured;
      const Flow flow = run(statement.blocks[0], source, captured);
      if (flow != Flow::Onward) return flow;
      source->set(kCaptured, std::move(captured));
    }
    const Value value = evaluate(statement.expressions.back(), source);
    if (statement.form == Statement::Set) {
      assign(statement.expressions[0], value, scope);
    } else if (value.is_text() || !statement.blocks.empty()) {
      out.append(value.text());
    } else {
      out.append(str_of(value));
    }
    return Flow::Onward;
  }

  Flow run(const Statement& statement, const ScopePointer& scope, Text& out) {
    const std::vector<Expression>& expressions = statement.expressions;
    const std::vector<Block>& blocks = statement.blocks;
    switch (statement.form) {
      case Statement::Print:
      case Statement::Set: return deliver(statement, scope, out);
      case Statement::Break: return Flow::Break;
      case Statement::Continue: return Flow::Continue;
      case Statement::For:
        return run_loop(statement, evaluate(expressions[1], scope), 0, scope, out);
      case Statement::If: {
        size_t at = 0;
        while (at < expressions.size() && !evaluate(expressions[at], scope).is_true()) ++at;
        return at < blocks.size() ? run(blocks[at], scope, out) : Flow::Onward;
      }
      case Statement::With: {
        const ScopePointer inner = scope_for(blocks[0], scope);
        for (size_t at = 0; at < expressions.size(); at += 2) {
          assign(expressions[at], evaluate(expressions[at + 1], scope), inner);
        }
        return run(blocks[0], inner, out);
      }
      case Statement::Macro: scope->set(expressions[0].text, macro(statement, scope)); break;
      case Statement::CallBlock:
        out.append(call(expressions[0], scope, macro(statement, scope)).text());
        break;
    }
    return Flow::Onward;
  }

  Heap heap_;
  Entries globals_;
};

Error error_of(const Fault& fault) {
  return Error(fmt::format("line {}: {}", std::max(fault.line, 1), fault.what()));
}

}  // namespace

Template::Template(std::string_view source) {
  try {
    if (source.size() > kMostSourceBytes) {
      throw Fault(fmt::format("the template is longer than {} MiB", kMostSourceBytes >> 20));
    }
    if (unicode::repaired(source) != source) throw Fault("the template is not UTF-8");
    allow_steps(kMostSteps);
    Block root = parse(source);
    resolve_names(root);
    root_ = std::make_shared<Block>(std::move(root));
  } catch (const Fault& fault) {
    throw error_of(fault);
  }
}

std::vector<Passage> Template::render(const std::function<Entries()>& variables,
                                      int64_t most_steps) const {
  try {
    allow_steps(most_steps);
    Evaluator evaluator(variables());
    Text out;
    evaluator.run(*root_, scope_for(*root_, nullptr), out);
    return out.passages();
  } catch (const Fault& fault) {
    throw error_of(fault);
  }
}

}  // namespace logos::jinja
