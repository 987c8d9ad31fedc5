#include "frontend/reading/function_reader.h"

#include <algorithm>
#include <set>
#include <utility>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/reading/headings.h"
#include "frontend/reading/repairs.h"
#include "frontend/reading/types.h"

namespace logos::frontend {
namespace {

class FunctionReader {
 public:
  FunctionReader(Scope scope, Function& function, Program& program)
      : scope_(std::move(scope)), function_(function), program_(program) {}

  void read(const FunctionText& text) {
    std::vector<Terms> types;
    std::vector<Terms> defaults;
    for (const ParameterText& parameter : text.parameters) {
      if (parameter.type.empty() && scope_.variables.contains(parameter.words.back().text))
        continue;
      declare_parameter(parameter);
      const auto word_or = std::ranges::find(parameter.type, "or", &Term::keyword);
      types.emplace_back(parameter.type.begin(), word_or);
      defaults.emplace_back(word_or == parameter.type.end() ? word_or : word_or + 1,
                            parameter.type.end());
    }
    for (const Terms& stated : types) declare_dimensions(stated);
    for (size_t index = 0; index < types.size(); ++index) {
      const Type* stated = parameter_type(types[index], function_.parameters[index]);
      function_.variables[index].type = stated;
      function_.parameters[index].otherwise = value(defaults[index]);
    }
    declare_dimensions(text.result);
    if (points_of(words_of(text.result)) == Points::Nothing) function_.result = type(text.result);
    for (const Sentence& sentence : text.body) {
      function_.body.statements.push_back({sentence.span, statement(sentence)});
      ++outermost_index_;
    }
  }

 private:
  using Form = decltype(Statement::form);

  /// A name that a block declares, and what it meant before.
  struct Hidden {
    std::string name;
    VariableId variable;
  };

  VariableId declare(const Term& name, const Type* stated = nullptr) {
    const auto variable = static_cast<VariableId>(function_.variables.size());
    function_.variables.push_back({name.text, name.span, stated, outermost_index_});
    const auto [entry, is_new] = scope_.variables.try_emplace(name.text, kNone);
    declared_.push_back({name.text, std::exchange(entry->second, variable)});
    return variable;
  }

  void declare_parameter(const ParameterText& parameter) {
    const Term& name = parameter.words.back();
    const Term& first = parameter.words.front();
    if (parameter.is_state() && (parameter.words.size() > 2 || first.keyword != "state")) {
      program_.faults.push_back(diagnose(Fault::Malformed, first.span,
                                         "`NAME: TYPE` or `state NAME: TYPE`",
                                         '`' + first.text + '`'));
    }
    if (const auto twin = scope_.variables.find(name.text); twin != scope_.variables.end()) {
      program_.faults.push_back(
          defined_twice(name.text, name.span, function_.variables[twin->second].span));
    }
    function_.parameters.push_back({declare(name), parameter.is_state()});
  }

  /// A new name that stands alone as a dimension takes its value from the argument.
  void declare_dimensions(const Terms& terms) {
    for (const std::span<const Term> dimension : dimensions_in(terms)) {
      const bool is_name = dimension.size() == 1 && dimension[0].kind == Term::Kind::Word;
      if (is_name && !scope_.variables.contains(dimension[0].text)) declare(dimension[0]);
    }
  }

  static std::string words_of(const Terms& terms) {
    std::string words;
    for (const Term& term : terms) words += (words.empty() ? "" : " ") + term.keyword;
    return words;
  }

  const Type* parameter_type(const Terms& terms, Parameter& parameter) {
    const GrammarType* grammar = grammar_type(words_of(terms));
    if (grammar == nullptr && !terms.empty()) return type(terms);
    parameter.use = grammar != nullptr ? grammar->use : Use::Flag;
    return &program_.types.emplace_back(Type{Base::Any});
  }

  const Type* type(const Terms& terms) {
    if (terms.empty() || program_.faults.size() >= limit::kErrors) return nullptr;
    try {
      Type stated = *read_type(terms, program_);
      for (const std::span<const Term> dimension : dimensions_in(terms))
        stated.shape.push_back(value(dimension));
      return &program_.types.emplace_back(std::move(stated));
    } catch (const Failure& failure) {
      program_.faults.push_back(failure.diagnostic);
      return nullptr;
    }
  }

  const Expr* value(std::span<const Term> terms, Level level = Level::Choice) {
    if (terms.empty()) return nullptr;
    try {
      if (program_.faults.size() < limit::kErrors) {
        const Expr* expr = match(terms, level, scope_, program_);
        bound_.clear();
        note_uses(*expr, /*is_changed=*/false);
        return expr;
      }
    } catch (const Failure& failure) {
      program_.faults.push_back(failure.diagnostic);
      offer_repairs(terms, level);
    }
    return &program_.expressions.emplace_back(Expr{terms[0].span, Unreadable{}});
  }

  /// The search takes time, and after a few faults nobody reads on.
  void offer_repairs(std::span<const Term> terms, Level level) {
    constexpr size_t kMostRepaired = 3;
    Diagnostic& fault = program_.faults.back();
    if (sentence_ == nullptr || program_.faults.size() > kMostRepaired ||
        is_one_of(fault, {Fault::PastLimit, Fault::LeftOut, Fault::MissingPeriod})) {
      return;
    }
    fault.sentence = *sentence_;
    // `Let Y at i be` stands for words that the source does not have.
    const auto is_typed = [](const Term& term) {
      return term.kind != Term::Kind::Word || lowercase(text_at(term.span)) == term.keyword;
    };
    terms = terms.last(std::find_if_not(terms.rbegin(), terms.rend(), is_typed) - terms.rbegin());
    if (terms.empty()) return;
    const Span whole = covering(terms.front().span, terms.back().span);
    for (const std::string& words : repairs_of(terms, level, scope_))
      fault.offers.push_back(text_with(*sentence_, whole, words));
  }

  void note_uses(const Expr& expr, bool is_changed) {
    check_stack(expr.span);
    if (const auto* name = expr.as<Name>()) {
      // A binder may not reach this slot, so a variable of its name still counts as used.
      const bool is_bound = !is_changed && std::ranges::count(bound_, name->text) != 0;
      if (is_bound && name->variable == kNone) return;
      if (name->variable == kNone) throw Failure(unknown_name(name->text, expr.span));
      VariableInfo& variable = function_.variables[name->variable];
      variable.last_use = outermost_index_;
      if (is_changed) variable.changed_by.push_back(outermost_index_);
      (is_changed ? changes_ : reads_).push_back(name->variable);
      return;
    }
    if (is_changed && !expr.names_an_item()) fail(Fault::NotAVariable, expr.span);
    const auto* application = expr.as<Application>();
    const size_t outer = bound_.size();
    for (size_t slot = 0; slot < expr.operands.size(); ++slot) {
      if (expr.operands[slot] == nullptr) continue;
      if (application != nullptr &&
          application->phrase->slots[slot].takes == Slot::Takes::Indices) {
        for (const NamedIndex& index : indices_in(*expr.operands[slot]))
          bound_.push_back(index.name());
      }
      const bool changes = application != nullptr && application->phrase->slots[slot].is_changed;
      note_uses(*expr.operands[slot], changes || (is_changed && slot + 1 == expr.operands.size()));
      if (application != nullptr && application->phrase->slots[slot].takes == Slot::Takes::Binder) {
        bound_.push_back(std::get<Text>(*expr.operands[slot]->as<Value>()).str());
      }
    }
    bound_.resize(outer);
  }

  Diagnostic unknown_name(const std::string& name, const Span& span) const {
    std::vector<std::string> candidates{"true", "false"};
    for (const auto& [known, variable] : scope_.variables) candidates.push_back(known);
    std::ranges::sort(candidates);
    Diagnostic diagnostic = suggesting(diagnose(Fault::UnknownName, span, name), name, candidates);
    const auto ended = std::ranges::find(function_.variables, name, &VariableInfo::name);
    if (ended != function_.variables.end()) {
      diagnostic.notes.push_back({ended->span, "this one ended with its block"});
    }
    return diagnostic;
  }

  /// Reads a block, in which `counter` is declared first if there is one.
  Block block(const std::vector<Sentence>& sentences, const Term* counter = nullptr) {
    const size_t outer = declared_.size();
    if (counter != nullptr) declare(*counter);
    Block result;
    for (const Sentence& sentence : sentences) {
      result.statements.push_back({sentence.span, statement(sentence)});
    }
    for (; declared_.size() > outer; declared_.pop_back()) {
      const auto entry = scope_.variables.find(declared_.back().name);
      result.variables.push_back(std::exchange(entry->second, declared_.back().variable));
      if (entry->second == kNone) scope_.variables.erase(entry);
    }
    return result;
  }

  /// `has_break` is set if a `Break` leaves this loop.
  Block loop_body(const Sentence& loop, const Term* counter, bool& has_break) {
    bool* const outer = std::exchange(has_break_, &has_break);
    Block body = block(loop.body, counter);
    has_break_ = outer;
    return body;
  }

  While while_loop(const Sentence& sentence) {
    const size_t faults_before = program_.faults.size();
    const size_t changes_before = changes_.size();
    const int returns_before = returns_;
    reads_.clear();
    const Expr* condition = value(sentence.phrase);
    std::set<VariableId> tested(reads_.begin(), reads_.end());
    tested.insert(changes_.begin() + static_cast<ptrdiff_t>(changes_before), changes_.end());
    bool has_break = false;
    Block body = loop_body(sentence, nullptr, has_break);

    // Two state parameters may be one variable, and a sentence with a fault may be a way out.
    const bool changes_condition =
        std::ranges::any_of(std::span(changes_).subspan(changes_before), [&](VariableId changed) {
          return tested.contains(changed) || is_state_parameter(changed);
        });
    const bool can_end = has_break || changes_condition || returns_ != returns_before ||
                         program_.faults.size() != faults_before;
    return {condition, std::move(body), can_end};
  }

  bool is_state_parameter(VariableId variable) const {
    return variable < std::ssize(function_.parameters) && function_.parameters[variable].is_state;
  }

  Repeat repeat_loop(const Sentence& sentence) {
    bool has_break = false;
    return {static_cast<VariableId>(function_.variables.size()), value(sentence.qualifier),
            value(sentence.phrase), loop_body(sentence, &sentence.name, has_break)};
  }

  Break loop_exit(const Sentence& sentence) {
    if (has_break_ != nullptr) {
      *has_break_ = true;
    } else {
      program_.faults.push_back(diagnose(Fault::Misplaced, sentence.span, "`Break`", "in a loop"));
    }
    return {};
  }

  If conditional(const Sentence& sentence) {
    If result;
    result.branches.push_back({value(sentence.phrase), block(sentence.body)});
    for (const Sentence& other : sentence.alternatives) {
      sentence_ = &other.span;
      if (result.branches.back().condition == nullptr) {
        program_.faults.push_back(diagnose(Fault::Misplaced, other.span, "`Otherwise`",
                                           "after a block with a condition"));
      }
      result.branches.push_back({value(other.phrase), block(other.body)});
    }
    return result;
  }

  /// `Pop from xs into y` declares y, unless there already is one.
  std::optional<Form> pop_into(const Terms& terms) {
    if (terms.size() < 3 || terms[0].keyword != "pop" ||
        terms[terms.size() - 2].keyword != "into" || terms.back().kind != Term::Kind::Word ||
        scope_.variables.contains(terms.back().text)) {
      return std::nullopt;
    }
    const Expr* popped = value(std::span(terms).first(terms.size() - 2), Level::Sentence);
    return Let{declare(terms.back()), popped};
  }

  Form command(const Sentence& sentence) {
    if (std::optional<Form> let = pop_into(sentence.phrase)) return std::move(*let);
    const Expr* phrase = value(sentence.phrase, Level::Sentence);
    if (!sentence.body.empty() && phrase->as<Unreadable>() == nullptr) {
      program_.faults.push_back(diagnose(Fault::Misplaced, sentence.span, "a block",
                                         "after `If`, `Otherwise`, `While` or `Repeat`"));
    }
    return Command{phrase};
  }

  Form statement(const Sentence& sentence) {
    sentence_ = &sentence.span;
    switch (sentence.kind) {
      case Sentence::Kind::Let: {
        const Expr* initial = value(sentence.phrase);
        return Let{declare(sentence.name, type(sentence.qualifier)), initial};
      }
      case Sentence::Kind::If: return conditional(sentence);
      case Sentence::Kind::While: return while_loop(sentence);
      case Sentence::Kind::Repeat: return repeat_loop(sentence);
      case Sentence::Kind::Return: ++returns_; return Return{value(sentence.phrase)};
      case Sentence::Kind::Break: return loop_exit(sentence);
      default: return command(sentence);
    }
  }

  Scope scope_;
  Function& function_;
  Program& program_;
  std::vector<Hidden> declared_;
  std::vector<std::string> bound_;  ///< By the phrases around the one that is being checked.
  size_t outermost_index_ = 0;
  const Span* sentence_ = nullptr;

  // What has been read so far, by which a `While` is found to be endless.
  std::vector<VariableId> reads_;
  std::vector<VariableId> changes_;
  int returns_ = 0;
  bool* has_break_ = nullptr;  ///< The innermost loop's.
};

}  // namespace

void read_function(const FunctionText& text, Scope scope, Function& function, Program& program) {
  FunctionReader(std::move(scope), function, program).read(text);
}

}  // namespace logos::frontend
