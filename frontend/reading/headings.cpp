#include "frontend/reading/headings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "frontend/faults.h"
#include "frontend/limits.h"

namespace logos::frontend {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

constexpr auto kGrammarTypes = std::to_array<GrammarType>({
    {"numbers", Use::Words},
    {"word", Use::Words, "'"},
    {"ordinal", Use::Words, "."},
    {"condition", Use::Words, "="},
    {"comparison", Use::Words, "&"},
    {"test", Use::Words, "~"},
    {"step", Use::Words, ";"},
    {"shape", Use::List, "%"},
    {"values", Use::List, ","},
    {"axis names", Use::List, "^"},
    {"subject", Use::Subject},
    {"itemwise", Use::Itemwise},
    {"selection", Use::Selection},
    {"axes", Use::Axes},
    {"axes to reduce", Use::ReducedAxes},
    {"axis", Use::Axis},
    {"new axis", Use::NewAxis},
});

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \n") + 1);
}

/// The first of `marks` that no bracket encloses.
size_t find_outside(std::string_view text, std::string_view marks) {
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (depth == 0 && marks.find(text[at]) != kNowhere) return at;
    if (text[at] == '(' || text[at] == '[') ++depth;
    if (text[at] == ')' || text[at] == ']') --depth;
  }
  return kNowhere;
}

struct Declared {
  std::string name;
  std::string type;  ///< In lower case. Empty for a flag.
  bool is_state;
  const GrammarType* grammar;

  bool has_words() const { return grammar == nullptr || grammar->use <= Use::List; }
};

/// A word, a mark, or a parenthesis of parameters.
struct Part {
  std::string_view word;
  std::vector<size_t> parameters{};

  bool is_mark() const { return word.size() == 1 && word.find_first_of("[]{}|,") == 0; }
};
using Parts = std::span<const Part>;

class Heading {
 public:
  explicit Heading(std::string_view text) {
    for (text = trimmed(text); !text.empty(); text = trimmed(text)) {
      if (text.starts_with("->")) {
        points_ = points_of(lowercase(trimmed(text.substr(2))));
        break;
      }
      text.remove_prefix(text.starts_with('(') ? add_parenthesis(text.substr(1)) : add_word(text));
    }
  }

  std::string_view first_word() const { return parts_[0].word; }

  /// "name(<a>, <b>)", or nothing if the heading has more words than a name and `and`.
  std::string call_pattern() const {
    if (first_word().empty() || first_word().find_first_of("[]{}|,") != kNowhere) return "";
    std::vector<std::string> slots;
    for (const Part& part : Parts(parts_).subspan(1)) {
      if (!part.word.empty() && lowercase(part.word) != "and") return "";
      for (const size_t index : part.parameters) {
        if (parameters_[index].type.empty()) return "";
        slots.push_back(
            fmt::format("<{}{}>", parameters_[index].name, parameters_[index].is_state ? "!" : ""));
      }
    }
    const bool is_repeated = slots.size() != parameters_.size();
    return is_repeated ? "" : fmt::format("{}({})", first_word(), fmt::join(slots, ", "));
  }

  /// One for each wording; none if any is malformed.
  std::vector<Phrase> phrases() const {
    if (parts_.size() == 1 && first_word().find('|') == kNowhere) return {};
    const std::vector<Parts> pieces = split(parts_, ",");
    Level infix_level = Level::Product;
    std::vector<Part> shared;
    for (const Parts piece : std::span(pieces).subspan(1)) {
      if (piece.size() == 3 && piece[0].word == "binding" && piece[1].word == "like") {
        infix_level = level_like(piece[2].word);
      } else {
        shared.insert(shared.end(), piece.begin(), piece.end());
      }
    }
    std::vector<Phrase> phrases;
    for (const Parts wording : split(pieces[0], "|")) {
      std::vector<Part> parts(wording.begin(), wording.end());
      parts.insert(parts.end(), shared.begin(), shared.end());
      Phrase& phrase = phrases.emplace_back();
      if (wording.empty() || infix_level == Level::Sentence || !make(parts, phrase)) return {};
      if (phrase.is_infix()) phrase.level = infix_level;
    }
    return phrases;
  }

 private:
  size_t add_word(std::string_view text) {
    size_t length = std::min(text.find_first_of(" \n()[]{},"), text.size());
    if (text.starts_with('"')) length = std::min(text.find('"', 1), text.size() - 1) + 1;
    if (length == 0 || (text[length - 1] == '|' && text.substr(length).starts_with(','))) ++length;
    parts_.push_back({text.substr(0, length)});
    return length;
  }

  size_t add_parenthesis(std::string_view text) {
    text = text.substr(0, find_outside(text, ")"));
    Part& part = parts_.emplace_back();
    for (std::string_view rest = trimmed(text); !rest.empty();) {
      const size_t end = std::min(find_outside(rest, ","), rest.size());
      part.parameters.push_back(declare(rest.substr(0, end)));
      rest.remove_prefix(std::min(end + 1, rest.size()));
    }
    return text.size() + 2;
  }

  size_t declare(std::string_view text) {
    const size_t colon = std::min(text.find(':'), text.size());
    const std::string_view words = trimmed(text.substr(0, colon));
    const std::string_view name = words.substr(words.rfind(' ') + 1);
    const auto known = std::ranges::find(parameters_, name, &Declared::name);
    if (known != parameters_.end() && colon == text.size()) return known - parameters_.begin();
    std::string type = lowercase(trimmed(text.substr(std::min(colon + 1, text.size()))));
    type.resize(std::min(type.find(" or "), type.size()));
    parameters_.push_back({std::string(name), type, words != name, grammar_type(type)});
    return parameters_.size() - 1;
  }

  static std::vector<Parts> split(Parts parts, std::string_view mark) {
    std::vector<Parts> pieces;
    int depth = 0;
    auto start = parts.begin();
    for (auto part = parts.begin(); part != parts.end(); ++part) {
      if (part->word == "[" || part->word == "{") ++depth;
      if (part->word == "]" || part->word == "}") --depth;
      if (depth == 0 && part->word == mark)
        pieces.emplace_back(std::exchange(start, part + 1), part);
    }
    pieces.emplace_back(start, parts.end());
    return pieces;
  }

  /// Of a built-in operator in quotation marks. Sentence stands for none.
  static Level level_like(std::string_view quoted) {
    const std::string word(quoted.substr(1, quoted.size() - 2));
    for (const Phrase* phrase : built_in_vocabulary().phrases_at(word)) {
      if (phrase->is_infix()) return phrase->level;
    }
    return Level::Sentence;
  }

  std::string slot_pattern(const Declared& parameter, bool is_tight) const {
    std::string_view mark = parameter.grammar != nullptr ? parameter.grammar->mark : "";
    if (parameter.type.empty()) mark = "+";
    if (!is_tight && (parameter.type == "int" || parameter.type == "real")) mark = "#";
    return fmt::format("<{}{}{}>", mark, parameter.name, parameter.is_state ? "!" : "");
  }

  bool make(Parts parts, Phrase& phrase) const {
    if (points_ != Points::Nothing && parameters_.empty()) return false;  // It points at nothing.
    for (const Declared& parameter : parameters_) phrase.slots.push_back({parameter.name});
    std::string pattern;
    int depth = 0;
    for (const Part& part : parts) {
      if (part.word == "[" || part.word == "{") ++depth;
      if (part.word == "]" || part.word == "}") --depth;
      if (depth > limit::kNesting) return false;
      if (part.word.size() > 1 && part.word.ends_with('-')) {
        phrase.is_adjective = true;
        pattern += part.word.substr(0, part.word.size() - 1);
      } else if (!part.word.empty()) {
        pattern += part.word;
      } else if (part.parameters.size() != 1) {
        return false;
      } else if (const Declared& parameter = parameters_[part.parameters[0]];
                 parameter.has_words()) {
        // A flag that every sentence passes is likelier a parameter whose type was forgotten.
        if (parameter.type.empty() && depth == 0 && split(parts_, "|").size() == 1) return false;
        // As in `length of xs + 1`, what follows `of` or a lone name is one operand.
        const bool is_tight = pattern.empty() || (&part == &parts.back() &&
                                                  (parts.size() == 2 || (&part)[-1].word == "of"));
        pattern += slot_pattern(parameter, is_tight);
      }
      pattern += ' ';
    }
    if (pattern.find_first_of("()") != kNowhere || !parse_pattern(pattern, phrase)) return false;
    add_unworded_slots(phrase);
    return !phrase.elements.empty() && has_a_word_to_start(phrase);
  }

  /// Without one, it would be read in the middle of any other phrase.
  static bool has_a_word_to_start(const Phrase& phrase) {
    if (phrase.is_aside()) return true;
    return phrase.is_infix() ? !first_words_of(phrase).empty()
                             : std::ranges::any_of(phrase.elements, [](const Element& element) {
                                 return element.kind == Element::Kind::Word;
                               });
  }

  void add_unworded_slots(Phrase& phrase) const {
    phrase.points = points_;
    for (int slot = 0; slot < std::ssize(parameters_); ++slot) {
      const Declared& parameter = parameters_[slot];
      const Use use = parameter.grammar != nullptr ? parameter.grammar->use : Use::Words;
      if (use == Use::Selection) phrase.selection_slot = slot;
      if (use >= Use::Axes) phrase.axes_slot = slot;
      const bool is_left_out = std::ranges::none_of(phrase.elements, [&](const Element& element) {
        return element.kind == Element::Kind::Slot && element.slot == slot;
      });
      const bool is_pointed_at = points_ != Points::Nothing && parameter.type == "a tensor";
      if (use == Use::Subject || (is_pointed_at && is_left_out)) phrase.implied_slot = slot;
    }
  }

  std::vector<Part> parts_;
  std::vector<Declared> parameters_;
  Points points_ = Points::Nothing;
};

/// As `f` and `F` do. A phrase's words are keywords, whose case says nothing.
bool differ_in_case(const std::string& one, const std::string& other) {
  return one != other && lowercase(one) == lowercase(other) && one.find(' ') == std::string::npos;
}

/// The first phrase that no sentence could tell from this one, which may be itself.
const Phrase* first_like(const Phrase& phrase, const Vocabulary& vocabulary) {
  const std::string& name = phrase.function->name;
  if (phrase.elements.empty()) return vocabulary.function_named(name);
  for (const Phrase* other : vocabulary.phrases_opening_like(phrase)) {
    if (!differ_in_case(name, other->function->name) &&
        std::ranges::equal(phrase.elements, other->elements, {}, &Element::spellings,
                           &Element::spellings)) {
      return other;
    }
  }
  return &phrase;
}

}  // namespace

const GrammarType* grammar_type(std::string_view type) {
  const auto* found = std::ranges::find(kGrammarTypes, type, &GrammarType::name);
  return found == kGrammarTypes.end() ? nullptr : found;
}

Points points_of(std::string_view result) {
  if (result == "axes") return Points::Axes;
  if (result == "kept axes") return Points::KeptAxes;
  return result == "selection" ? Points::Selection : Points::Nothing;
}

Diagnostic defined_twice(const std::string& name, const Span& span, const Span& first) {
  Diagnostic diagnostic = diagnose(Fault::DefinedTwice, span, name);
  diagnostic.notes.push_back({first, "it is first defined here"});
  return diagnostic;
}

std::optional<Diagnostic> define_phrases(std::string_view text, Function& function,
                                         Vocabulary& vocabulary) {
  const Heading heading(text);
  const std::string as_call = heading.call_pattern();
  // The prelude's plain functions are its own, and lend no words to programs.
  const bool is_private = function.is_in_prelude() && !as_call.empty();
  std::vector<Phrase> phrases = is_private ? std::vector<Phrase>{} : heading.phrases();
  if (!as_call.empty()) parse_pattern(as_call, *phrases.emplace(phrases.begin()));
  function.is_entry = as_call.ends_with("()");
  if (phrases.empty()) {
    function.name = heading.first_word();
    return diagnose(Fault::Malformed, function.span,
                    "a word after the first parameter, one parameter in each parenthesis of a "
                    "phrase, and a type for each that is not a flag within brackets",
                    "this heading");
  }
  function.name = as_call.empty() ? phrases[0].form : std::string(heading.first_word());
  for (Phrase& phrase : phrases) {
    phrase.function = &function;
    const Phrase& added = vocabulary.add(std::move(phrase));
    if (function.is_in_prelude()) continue;
    if (const Phrase& first = *first_like(added, vocabulary); &first != &added)
      return defined_twice(function.name, function.span, first.function->span);
  }
  return std::nullopt;
}

}  // namespace logos::frontend
