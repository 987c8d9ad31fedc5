// The phrases that a function's heading defines.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/faults.h"
#include "frontend/reading/function_reader.h"

namespace logos::frontend {
namespace {

std::string slot_pattern(const ParameterText& parameter, bool may_be_arithmetic) {
  const std::string& type = parameter.type.back().keyword;
  const bool is_number = parameter.type.size() == 1 && (type == "int" || type == "real");
  return fmt::format("<{}{}{}>", is_number && may_be_arithmetic ? "#" : "",
                     parameter.words.back().text, parameter.is_state() ? "!" : "");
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

/// The first phrase that no sentence could tell from this one, which may be itself.
const Phrase& first_like(const Phrase& phrase, const Vocabulary& vocabulary) {
  const std::string& name = phrase.function->name;
  if (phrase.elements.empty()) return *vocabulary.function_named(name);
  return **std::ranges::find_if(vocabulary.phrases_opening_like(phrase), [&](const Phrase* other) {
    return !differ_in_case(name, other->function->name) &&
           std::ranges::equal(phrase.elements, other->elements, {}, &Element::spellings,
                              &Element::spellings);
  });
}

}  // namespace

Diagnostic defined_twice(const std::string& name, const Span& span, const Span& first) {
  Diagnostic diagnostic = diagnose(Fault::DefinedTwice, span, name);
  diagnostic.notes.push_back({first, "it is first defined here"});
  return diagnostic;
}

Function& declare_function(const FunctionText& text, Module& module, Program& program) {
  Function& function = module.functions.emplace_back(Function{"Main", text.span, true});
  if (text.heading.empty()) {
    const Function& first = *std::ranges::find(module.functions, "Main", &Function::name);
    if (&first != &function) program.faults.push_back(defined_twice("Main", text.span, first.span));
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
    const Phrase& first = first_like(phrase, module.vocabulary);
    if (&first == &phrase) continue;
    program.faults.push_back(defined_twice(function.name, text.span, first.function->span));
    break;
  }
  return function;
}

}  // namespace logos::frontend
