#include "frontend/reading/function_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/faults.h"

namespace logos::frontend {
namespace {

bool is_state(const ParameterText& parameter) { return parameter.words.size() > 1; }

std::string slot_pattern(const ParameterText& parameter, bool may_be_arithmetic) {
  const std::string& type = parameter.type.back().keyword;
  const bool is_number = parameter.type.size() == 1 && (type == "int" || type == "real");
  return fmt::format("<{}{}{}>", is_number && may_be_arithmetic ? "#" : "",
                     parameter.words.back().text, is_state(parameter) ? "!" : "");
}

/// "name(<a>, <b>)", or nothing if the heading has more words than a name and `and`.
std::string call_pattern(const std::vector<HeadingPart>& heading) {
  if (heading[0].word.empty()) return "";
  std::vector<std::string> slots;
  for (const HeadingPart& part : std::span(heading).subspan(1)) {
    if (!part.word.empty() && lowercase(part.word) != "and") return "";
    for (const ParameterText& parameter : part.parameters) {
      slots.push_back(slot_pattern(parameter, false));
    }
  }
  return fmt::format("{}({})", heading[0].word, fmt::join(slots, ", "));
}

/// The heading as a phrase, or nothing if a parenthesis does not hold exactly one parameter.
std::string phrase_pattern(const std::vector<HeadingPart>& heading) {
  if (heading.size() == 1) return "";
  std::vector<std::string> parts;
  for (const HeadingPart& part : heading) {
    if (part.word.empty() && part.parameters.size() != 1) return "";
    // As in `length of xs + 1`, what follows `of` or a lone name is one operand.
    const bool is_tight =
        parts.empty() || (&part == &heading.back() && (parts.size() == 1 || parts.back() == "of"));
    parts.push_back(part.word.empty() ? slot_pattern(part.parameters[0], !is_tight) : part.word);
  }
  if (heading[0].word.empty() && heading[1].word.empty()) return "";
  return fmt::format("{}", fmt::join(parts, " "));
}

/// As `f` and `F` do. A phrase's words are keywords, whose case says nothing.
bool differ_in_case(const std::string& one, const std::string& other) {
  return one != other && lowercase(one) == lowercase(other) && one.find(' ') == std::string::npos;
}

/// Whether no sentence could tell the two apart.
bool reads_alike(const Phrase& one, const Phrase& other) {
  if (one.elements.empty() || other.elements.empty()) {
    return one.elements.size() == other.elements.size() &&
           one.function->name == other.function->name;
  }
  if (differ_in_case(one.function->name, other.function->name)) return false;
  return std::ranges::equal(one.elements, other.elements, {}, &Element::spellings,
                            &Element::spellings);
}

void report_twin(const std::string& name, const Span& span, const Span& first, Program& program) {
  program.faults.push_back(diagnose(Fault::DefinedTwice, span, name));
  program.faults.back().notes.push_back({first, "it is first defined here"});
}

class FunctionReader {
 public:
  FunctionReader(Scope scope, Function& function, Program& program)
      : scope_(std::move(scope)), function_(function), program_(program) {}

  void read(const FunctionText& text) {
    std::vector<const ParameterText*> parameters;
    for (const HeadingPart& part : text.heading) {
      for (const ParameterText& parameter : part.parameters) parameters.push_back(&parameter);
    }
    for (const ParameterText* parameter : parameters) declare_parameter(*parameter);
    for (const ParameterText* parameter : parameters) declare_dimensions(parameter->type);
    for (size_t index = 0; index < parameters.size(); ++index) {
      const Type* stated = type(parameters[index]->type);
      function_.variables[index].type = stated;
    }
    declare_dimensions(text.result);
    function_.result = type(text.result);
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
    if (is_state(parameter) && (parameter.words.size() > 2 || first.keyword != "state")) {
      program_.faults.push_back(diagnose(Fault::Malformed, first.span,
                                         "`NAME: TYPE` or `state NAME: TYPE`",
                                         '`' + first.text + '`'));
    }
    if (const auto twin = scope_.variables.find(name.text); twin != scope_.variables.end()) {
      report_twin(name.text, name.span, function_.variables[twin->second].span, program_);
    }
    function_.parameters.push_back({declare(name), is_state(parameter)});
  }

  /// The R and the C of `a R by C tensor`; empty for another type.
  struct Dimensions {
    std::span<const Term> rows;
    std::span<const Term> cols;
  };

  static Dimensions dimensions_in(const Terms& terms) {
    const auto by = std::ranges::find(terms, "by", &Term::keyword);
    const auto tensor = std::ranges::find(by, terms.end(), "tensor", &Term::keyword);
    if (tensor == terms.end() || by - terms.begin() < 2 || tensor - by < 2) return {};
    return {{terms.begin() + 1, by}, {by + 1, tensor}};
  }

  /// A new name that stands alone as a dimension takes its value from the argument.
  void declare_dimensions(const Terms& terms) {
    const Dimensions dimensions = dimensions_in(terms);
    for (const std::span<const Term> dimension : {dimensions.rows, dimensions.cols}) {
      const bool is_name = dimension.size() == 1 && dimension[0].kind == Term::Kind::Word;
      if (is_name && !scope_.variables.contains(dimension[0].text)) declare(dimension[0]);
    }
  }

  const Type* type(const Terms& terms) {
    if (terms.empty()) return nullptr;
    const Dimensions dimensions = dimensions_in(terms);
    const bool has_article =
        terms.size() > 1 && (terms[0].keyword == "a" || terms[0].keyword == "an");
    size_t position = has_article ? 1 : 0;
    if (!dimensions.rows.empty()) position += dimensions.rows.size() + 1 + dimensions.cols.size();
    const Type* plain = match_type(terms, position, program_);
    if (plain == nullptr || position != terms.size()) {
      report_type(terms, terms[std::min(position, terms.size() - 1)]);
      return nullptr;
    }
    if (dimensions.rows.empty()) return plain;
    return &program_.types.emplace_back(
        Type{plain->base, plain->element, value(dimensions.rows), value(dimensions.cols)});
  }

  void report_type(const Terms& terms, const Term& found) {
    const Span span = covering(terms.front().span, terms.back().span);
    if (found.keyword == "map" || found.keyword == "bigint") {
      const char* what = found.keyword == "map" ? "maps" : "big integers";
      program_.faults.push_back(diagnose(Fault::LeftOut, span, what));
      return;
    }
    program_.faults.push_back(suggesting(diagnose(Fault::UnknownType, found.span, found.text),
                                         found.text,
                                         {"Int", "Real", "Bool", "Text", "Seq", "tensor"}));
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
    }
    return &program_.expressions.emplace_back(Expr{terms[0].span, Unreadable{}});
  }

  void note_uses(const Expr& expr, bool is_changed) {
    if (const auto* name = expr.as<Name>()) {
      // A binder may not reach this slot, so a variable of its name still counts as used.
      const bool is_bound = !is_changed && std::ranges::count(bound_, name->text) != 0;
      if (is_bound && name->variable == kNone) return;
      if (name->variable == kNone) throw Failure(unknown_name(name->text, expr.span));
      VariableInfo& variable = function_.variables[name->variable];
      variable.last_use = outermost_index_;
      if (is_changed) variable.changed_by.push_back(outermost_index_);
      return;
    }
    if (is_changed && !expr.names_an_item()) fail(Fault::NotAVariable, expr.span);
    const auto* application = expr.as<Application>();
    const size_t outer = bound_.size();
    for (size_t slot = 0; slot < expr.operands.size(); ++slot) {
      if (expr.operands[slot] == nullptr) continue;
      const bool changes = application != nullptr && application->phrase->slots[slot].is_changed;
      note_uses(*expr.operands[slot], changes || (is_changed && slot + 1 == expr.operands.size()));
      if (application != nullptr && application->phrase->slots[slot].takes == Slot::Takes::Binder) {
        bound_.push_back(std::get<std::string>(*expr.operands[slot]->as<Value>()));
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

  Block loop_body(const Sentence& loop, const Term* counter = nullptr) {
    ++loop_depth_;
    Block body = block(loop.body, counter);
    --loop_depth_;
    return body;
  }

  If conditional(const Sentence& sentence) {
    If result;
    result.branches.push_back({value(sentence.phrase), block(sentence.body)});
    for (const Sentence& other : sentence.alternatives) {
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
    switch (sentence.kind) {
      case Sentence::Kind::Let: {
        const Expr* initial = value(sentence.phrase);
        return Let{declare(sentence.name, type(sentence.qualifier)), initial};
      }
      case Sentence::Kind::If: return conditional(sentence);
      case Sentence::Kind::While: return While{value(sentence.phrase), loop_body(sentence)};
      case Sentence::Kind::Repeat:
        return Repeat{static_cast<VariableId>(function_.variables.size()),
                      value(sentence.qualifier), value(sentence.phrase),
                      loop_body(sentence, &sentence.name)};
      case Sentence::Kind::Return: return Return{value(sentence.phrase)};
      case Sentence::Kind::Break:
        if (loop_depth_ == 0) {
          program_.faults.push_back(
              diagnose(Fault::Misplaced, sentence.span, "`Break`", "in a loop"));
        }
        return Break{};
      default: return command(sentence);
    }
  }

  Scope scope_;
  Function& function_;
  Program& program_;
  std::vector<Hidden> declared_;
  std::vector<std::string> bound_;  ///< By the phrases around the one that is being checked.
  size_t outermost_index_ = 0;
  int loop_depth_ = 0;
};

}  // namespace

Function& declare_function(const FunctionText& text, Module& module, Program& program) {
  Function& function = module.functions.emplace_back(Function{"Main", text.span, true});
  if (text.heading.empty()) {
    const Function& first = *std::ranges::find(module.functions, "Main", &Function::name);
    if (&first != &function) report_twin("Main", text.span, first.span, program);
    return function;
  }

  const std::string as_call = call_pattern(text.heading);
  const std::string as_phrase = phrase_pattern(text.heading);
  function.name = text.heading[0].word;
  function.is_entry = as_call.ends_with("()");
  if (as_call.empty() && as_phrase.empty()) {
    program.faults.push_back(diagnose(Fault::Malformed, text.span,
                                      "a word after the first parameter, and one parameter in each "
                                      "parenthesis of a phrase",
                                      "this heading"));
  }
  for (const std::string& pattern : {as_call, as_phrase}) {
    if (pattern.empty()) continue;
    Phrase& phrase = module.vocabulary.add(
        pattern, pattern.starts_with('<') ? Level::Product : Level::Operand, nullptr);
    phrase.function = &function;
    if (as_call.empty()) function.name = phrase.form;
    const Phrase& first =
        *std::ranges::find_if(module.vocabulary.phrases(),
                              [&](const Phrase& other) { return reads_alike(other, phrase); });
    if (&first == &phrase) continue;
    report_twin(function.name, text.span, first.function->span, program);
    break;
  }
  return function;
}

void read_function(const FunctionText& text, Scope scope, Function& function, Program& program) {
  FunctionReader(std::move(scope), function, program).read(text);
}

}  // namespace logos::frontend
