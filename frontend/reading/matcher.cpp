// Phrases, their operands and their precedence.
#include <algorithm>
#include <functional>
#include <iterator>

#include "frontend/faults.h"
#include "frontend/reading/matching.h"
#include "frontend/reading/types.h"

namespace logos::frontend {
namespace {

Level tighter(Level level) {
  if (level == Level::Sentence || level == Level::Operand) return Level::Operand;
  return static_cast<Level>(static_cast<int>(level) + 1);
}

/// The loosest operand that a phrase takes after its first word.
Level operand_level(const Phrase& phrase) {
  if (phrase.level == Level::Power) return Level::Sign;
  const bool repeats = phrase.level == Level::Not || phrase.level == Level::Sign;
  return repeats || phrase.level == Level::Choice ? phrase.level : tighter(phrase.level);
}

bool is_beaten(const Readings& readings, size_t end, int cost) {
  return std::ranges::any_of(
      readings, [&](const Reading& other) { return other.end == end && other.cost <= cost; });
}

void keep(Readings& readings, const Reading& reading) {
  std::erase_if(readings, [&](const Reading& other) { return other.end == reading.end; });
  readings.push_back(reading);
}

/// Names keep their case, so a function `show (x: Int)` leaves the sentence `Show x.` alone.
bool yields_to_built_in(const Phrase& phrase, const Term& word) {
  if (phrase.function == nullptr || phrase.elements.size() != 2) return false;
  return phrase.function->name != word.text &&
         std::ranges::any_of(built_in_vocabulary().phrases_at(word.keyword),
                             [](const Phrase* other) { return other->level == Level::Sentence; });
}

/// Where there are functions `f` and `F`, the word `F` means the second alone.
bool yields_to_namesake(const Phrase& phrase, const Term& word, const Scope& scope) {
  if (phrase.function == nullptr || phrase.function->name == word.text) return false;
  const Phrase* namesake = scope.function_named(word);
  return namesake != nullptr && namesake->function != nullptr &&
         lowercase(phrase.function->name) == word.keyword;
}

bool is_comparison(const Expr& expr) {
  const auto* application = expr.as<Application>();
  return application != nullptr && application->phrase->level >= Level::Or &&
         application->phrase->level <= Level::Comparison;
}

bool points_at_axes(const Expr* operand) {
  const auto* application = operand != nullptr ? operand->as<Application>() : nullptr;
  return application != nullptr && application->phrase->points == Points::KeptAxes;
}

std::string expectation(Slot::Takes takes) {
  using enum Slot::Takes;
  if (takes == Type) return "a type";
  if (takes == Word) return "a word";
  if (takes == Binder || takes == Indices) return "a name";
  return takes == Axes ? "an axis" : "a value";
}

}  // namespace

Matcher::Matcher(std::span<const Term> terms, Attempt& attempt) : terms_(terms), attempt_(attempt) {
  if (terms.size() > limit::kTermsInPhrase) {
    fail(Fault::PastLimit, terms.front().span, limit::kTermsInPhrase, "words in a phrase");
  }
  attempt.steps_left += limit::kMatchingStepsPerTerm * std::ssize(terms);
  if (is_free()) find_senses();
}

const Expr* Matcher::whole(Level level) {
  for (const Reading& reading : level == Level::Sentence ? commands() : readings(0, level)) {
    if (reading.end == terms_.size()) return reading.expr;
    note_obstacle(reading.end, "the end of the phrase", nullptr);
  }
  return nullptr;
}

void Matcher::spend(int64_t steps) {
  attempt_.steps_left -= steps;
  if (attempt_.steps_left >= 0) return check_stack(terms_[0].span);
  Diagnostic diagnostic = diagnose(Fault::PastLimit, span_of(0, terms_.size()),
                                   limit::kMatchingSteps, "steps to read a sentence");
  diagnostic.help = "its words can be grouped in too many ways; add parentheses, or split it";
  throw Failure(std::move(diagnostic));
}

const Expr* Matcher::make(Expr expr) {
  constexpr int64_t kStepsForReading = 30;
  spend(kStepsForReading);
  for (const Expr* operand : expr.operands) {
    if (operand == nullptr) continue;
    expr.depth = std::max(expr.depth, operand->depth + 1);
    expr.lacks_subject |= operand->lacks_subject;
  }
  if (expr.lacks_subject && subject_of(expr) != nullptr) expr.lacks_subject = false;
  if (expr.depth > limit::kPhraseDepth) {
    fail(Fault::PastLimit, expr.span, limit::kPhraseDepth, "nested phrases");
  }
  return &attempt_.expressions.emplace_back(std::move(expr));
}

void Matcher::note_obstacle(size_t position, const std::string& expected, const Phrase* phrase) {
  if (!attempt_.records_obstacle) return;
  const bool at_end = position == terms_.size();
  Span span = terms_[at_end ? position - 1 : position].span;
  if (at_end) span = end_of(span);
  Obstacle& obstacle = attempt_.obstacle;
  const auto order =
      std::pair(span.line, span.column) <=> std::pair(obstacle.span.line, obstacle.span.column);
  if (order < 0) return;
  if (order > 0) obstacle = {span, at_end ? "" : terms_[position].text};
  if (std::ranges::count(obstacle.expected, expected) == 0) obstacle.expected.push_back(expected);
  if (phrase != nullptr && std::ranges::count(obstacle.phrases, phrase) == 0) {
    obstacle.phrases.push_back(phrase);
  }
}

/// Those that may start at `position`, or nearly do if that is recorded.
std::vector<const Phrase*> Matcher::phrases_at(size_t position) {
  std::vector<const Phrase*> phrases;
  if (position == terms_.size()) return phrases;
  if (is_free()) {
    phrases = candidates_;
  } else if (!terms_[position].keyword.empty()) {
    for (const Vocabulary* vocabulary : attempt_.scope.vocabularies) {
      std::ranges::copy(attempt_.records_obstacle
                            ? vocabulary->phrases_at(terms_[position].keyword)
                            : vocabulary->phrases_opening(terms_.subspan(position)),
                        std::back_inserter(phrases));
    }
  }
  std::erase_if(phrases, [&](const Phrase* phrase) {
    return phrase->is_aside() || yields_to_namesake(*phrase, terms_[position], attempt_.scope);
  });
  return phrases;
}

const Readings& Matcher::commands() {
  Readings& found = memo_[{0, Level::Sentence}];
  for (const Phrase* phrase : phrases_at(0)) {
    const bool is_command = phrase->level == Level::Sentence || is_own(*phrase);
    if (is_command && !phrase->is_infix() && !yields_to_built_in(*phrase, terms_[0]))
      match_phrase(*phrase, 0, nullptr, found);
  }
  add_calls(0, found);
  if (found.empty()) note_obstacle(0, "a sentence", nullptr);
  return found;
}

/// Every reading from `start` that binds at least as tightly as `level`, the preferred first.
const Readings& Matcher::readings(size_t start, Level level) {
  const auto [entry, is_first] = memo_.try_emplace({start, level});
  if (!is_first || start == terms_.size()) return entry->second;
  if (++attempt_.depth > limit::kPhraseDepth) {
    fail(Fault::PastLimit, terms_[start].span, limit::kPhraseDepth, "nested phrases");
  }
  spend(1);

  // Depth first, so that a longer operand is tried before a shorter one and what could follow it.
  Readings pending = openings(start, level);
  std::ranges::reverse(pending);
  Readings found;
  while (!pending.empty()) {
    const Reading left = pending.back();
    pending.pop_back();
    if (is_beaten(found, left.end, left.cost)) continue;
    keep(found, left);
    const Readings longer = extensions(start, left, level);
    pending.insert(pending.end(), longer.rbegin(), longer.rend());
  }
  --attempt_.depth;
  std::ranges::stable_sort(found, std::greater{}, &Reading::end);
  return entry->second = std::move(found);
}

/// The readings that start with a term or with a phrase's first word.
Readings Matcher::openings(size_t start, Level level) {
  Readings found;
  for (const Reading& term : single_terms(start)) add_with_indices(term, found);
  Readings longer;
  add_calls(start, longer);
  for (const Phrase* phrase : phrases_at(start)) {
    const bool fits = phrase->level >= level || phrase->level == Level::Sign;
    if (fits && !phrase->is_infix()) match_phrase(*phrase, start, nullptr, longer);
  }
  if (const Sense* filler = filler_at(start)) {
    for (Reading reading : readings(filler->end, level)) {
      reading.cost += cost_of_skipping(*filler);
      longer.push_back(reading);
    }
  }
  std::ranges::stable_sort(longer, std::greater{}, &Reading::end);
  found.insert(found.end(), longer.begin(), longer.end());
  return found;
}

Readings Matcher::extensions(size_t start, const Reading& left, Level level) {
  Readings found;
  // In `X with each entry squared`, there is no last operand for a tighter phrase to take.
  const auto* last = left.expr->as<Application>();
  const bool ends_in_word = is_free() && left.level == Level::Product && last != nullptr &&
                            last->open_slot == kNone && !last->ends_in_number;
  for (const Phrase* phrase : phrases_at(left.end)) {
    const bool is_chain =
        is_free() && phrase->level == Level::Comparison && left.level == Level::Comparison;
    const bool binds =
        phrase->level <= left.level || (ends_in_word && phrase->level == Level::Power);
    if (phrase->is_infix() && phrase->level >= level && binds && !is_chain)
      match_phrase(*phrase, start, &left, found);
  }
  if (is_free()) extend_freely(start, left, level, found);
  for (Reading& reading : found) reading.is_symbolic &= left.is_symbolic;
  std::ranges::stable_sort(found, std::greater{}, &Reading::end);
  return found;
}

void Matcher::match_phrase(const Phrase& phrase, size_t start, const Reading* left,
                           Readings& found) {
  Partial partial{phrase, start, std::vector<const Expr*>(phrase.slots.size()), found};
  if (left == nullptr) return match_elements(partial, {0, start});
  partial.operands[phrase.elements[0].slot] = left->expr;
  partial.first_word = left->end;
  match_elements(partial, {.index = 1, .position = left->end, .cost = left->cost});
}

bool Matcher::is_new(Partial& partial, const Progress& progress) {
  const auto [entry, is_first] = partial.tried.try_emplace(
      {progress.index, progress.position, progress.needs_word}, progress.cost);
  if (!is_first && entry->second <= progress.cost) return false;
  entry->second = progress.cost;
  return true;
}

void Matcher::match_elements(Partial& partial, const Progress& progress) {
  spend(1);
  const Phrase& phrase = partial.phrase;
  const size_t index = progress.index;
  const bool is_word =
      index < phrase.elements.size() && phrase.elements[index].kind == Element::Kind::Word;
  if (!is_word && !is_new(partial, progress)) return;
  if (index == phrase.elements.size()) {
    if (is_free()) match_asides(partial, progress);
    return finish(partial, progress);
  }
  switch (const Element& element = phrase.elements[index]; element.kind) {
    case Element::Kind::Slot: return match_slot(partial, progress);
    case Element::Kind::Jump: return match_elements(partial, progress.at(element.target));
    case Element::Kind::Fork:
      match_elements(partial, progress.at(index + 1));
      return match_elements(partial, progress.at(element.target));
    case Element::Kind::Again:
      match_elements(partial, progress.at(index + 1));
      if (is_free()) match_elements(partial, progress.at(element.target, cost::kClauseOutOfOrder));
      return;
    case Element::Kind::Clause:
      if (const uint64_t bit = uint64_t{1} << element.clause; (partial.clauses & bit) == 0) {
        partial.clauses |= bit;
        match_elements(partial, progress.at(index + 1));
        partial.clauses &= ~bit;
      }
      return match_elements(partial, progress.at(element.target));
    case Element::Kind::Word:
      if (is_free()) return match_word_freely(partial, progress);
      if (progress.position < terms_.size() && element.spells(terms_[progress.position].keyword))
        return match_elements(partial, {index + 1, progress.position + 1});
      if (attempt_.records_obstacle)
        note_obstacle(progress.position, '`' + element.spellings[0] + '`', &phrase);
  }
}

void Matcher::match_slot(Partial& partial, const Progress& progress) {
  const Element& element = partial.phrase.elements[progress.index];
  const size_t position = progress.position;
  const Expr* const before = partial.operands[element.slot];
  if (element.takes == Slot::Takes::Flag) {
    partial.operands[element.slot] = make({terms_[partial.start].span, Value(true)});
    match_elements(partial, progress.at(progress.index + 1));
    partial.operands[element.slot] = before;
    return;
  }
  if (progress.needs_word || before != nullptr) return;
  const Readings options = slot_readings(partial, progress);
  if (options.empty() && (!is_free() || partial.telling_words > 0))
    note_obstacle(position, expectation(element.takes), &partial.phrase);
  for (const Reading& operand : options) {
    // An operand that a word of the phrase closes off may have several parts.
    const bool is_wide = element.takes == Slot::Takes::Operand && operand.level != Level::Sign &&
                         operand.level < operand_level(partial.phrase);
    partial.operands[element.slot] = operand.expr;
    match_elements(partial, {progress.index + 1, operand.end,
                             progress.cost + operand.cost + (is_wide ? cost::kWideOperand : 0),
                             &operand, &element, is_wide});
  }
  partial.operands[element.slot] = nullptr;
  // As in `with a stride of 2`.
  const Sense* link = sense_at(position, filler::kBeforeValue);
  if (link != nullptr && progress.last == nullptr && position > partial.first_word + 1 &&
      std::ranges::any_of(partial.operands, std::identity{}))
    match_elements(partial, progress.skipping(link->end, cost::kFiller));
  if (const Sense* filler = filler_at(position); filler != nullptr && position > partial.first_word)
    match_elements(partial, progress.skipping(filler->end, cost_of_skipping(*filler)));
}

Readings Matcher::slot_readings(const Partial& partial, const Progress& progress) {
  using enum Slot::Takes;
  const Phrase& phrase = partial.phrase;
  const size_t position = progress.position;
  const Slot::Takes takes = phrase.elements[progress.index].takes;
  // Unless a word closes a number off, the words after it belong to something else.
  const bool is_closed = progress.index + 1 < phrase.elements.size() &&
                         phrase.elements[progress.index + 1].kind == Element::Kind::Word;
  // A whole phrase here would start where this one does, without end.
  const bool is_leading = position == partial.start;
  if (position == terms_.size()) return {};
  if (is_leading && takes <= Expression) return single_terms(position);
  const auto those = [&](Level level, const auto& fits) {
    Readings found = readings(position, level);
    std::erase_if(found, std::not_fn(fits));
    return found;
  };
  switch (takes) {
    case Operand: {
      Readings found = readings(position, operand_level(phrase));
      if (is_free() && operand_level(phrase) > Level::Sum) {
        std::ranges::copy(
            those(Level::Sum,
                  [&](const Reading& one) { return one.level < operand_level(phrase); }),
            std::back_inserter(found));
      }
      return found;
    }
    case Number: {
      Readings found = those(Level::Sum, [&](auto& one) { return is_closed || one.is_symbolic; });
      for (Reading& one : found) one.cost += one.expr->lacks_subject ? cost::kOperandLeftOut : 0;
      return found;
    }
    case Expression: return readings(position, Level::Choice);
    case Condition: return readings(position, Level::Or);
    case Comparison: return those(Level::Or, [](auto& one) { return is_comparison(*one.expr); });
    case Step: {
      Readings found = those(Level::Operand, [](auto& one) { return one.expr->lacks_subject; });
      for (Reading& step : found) step.cost -= cost::kOperandLeftOut;
      return found;
    }
    case Ordinal: return ordinals(position);
    case Test: return tests(position, /*may_be_symbol=*/!phrase.is_aside());
    case Word:
    case Binder:
      if (!is_at(position, Term::Kind::Word)) return {};
      return {{takes == Word ? make({terms_[position].span, Value(terms_[position].keyword)})
                             : word_at(position),
               position + 1}};
    case Type: {
      size_t end = position;
      const frontend::Type* type = match_type(terms_, end, attempt_.program);
      if (type == nullptr) return {};
      return {{make({span_of(position, end), type}), end}};
    }
    default: return lists(takes, position, is_closed, is_leading);
  }
}

void Matcher::finish(const Partial& partial, const Progress& progress) {
  const size_t end = progress.position;
  // The program's own `the usual scale` is like a name, so it beats filler before a variable
  // `scale`.
  const bool is_like_a_name = is_own(partial.phrase) && partial.phrase.slots.empty();
  int total = progress.cost + (is_free() && !is_like_a_name ? cost::kPhrase : 0);
  // After a phrase of several words, `and` more likely goes on with it than joins truths.
  if (is_free() && partial.phrase.level == Level::And && !is_comparison(*partial.operands[0]) &&
      partial.first_word > partial.start + 1) {
    total += cost::kOddLogic;
  }
  // `argmax of each row of X` is for the phrase that can take an axis.
  if (partial.phrase.function == nullptr && !partial.phrase.is_infix() &&
      std::ranges::any_of(partial.operands, points_at_axes))
    total += cost::kFiller;
  if (progress.needs_word || end == partial.first_word || is_beaten(partial.found, end, total))
    return;
  const Phrase& phrase = partial.phrase;
  const Reading* last = progress.last;
  Application application{.phrase = &phrase,
                          .clauses = partial.clauses,
                          .ends_in_attention = phrase.role == Role::Attention,
                          .is_free = is_free(),
                          .says_items = says_items_};
  if (last != nullptr) {
    const Slot::Takes takes = progress.last_slot->takes;
    const auto* inner = last->expr->as<Application>();
    application.ends_in_number = takes == Slot::Takes::Number || takes == Slot::Takes::Shape ||
                                 (inner != nullptr && inner->ends_in_number);
    if (inner != nullptr && inner->ends_in_attention) application.ends_in_attention = true;
    if (takes == Slot::Takes::Operand) application.open_slot = progress.last_slot->slot;
  }
  const bool is_operator = is_at(partial.first_word, Term::Kind::Operator) ||
                           is_at(partial.first_word, Term::Kind::Stray);
  const bool is_symbolic =
      phrase.level == Level::Operand || (is_operator && last != nullptr && last->is_symbolic);
  Expr expr{span_of(partial.start, end), application, partial.operands};
  if (phrase.implied_slot != kNone) expr.operands[phrase.implied_slot] = pronoun(partial.start);
  attach_asides(partial, expr);
  keep(partial.found, {make(std::move(expr)), end, phrase.level, is_symbolic, total});
}

}  // namespace logos::frontend
