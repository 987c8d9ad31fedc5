// Any word may be a name, so one run of terms can start in several ways. The matcher keeps, for
// each place, every reading that starts there, at most one for each end; a clause goes to the
// innermost phrase that can take it.
#include "frontend/reading/matcher.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "frontend/faults.h"
#include "frontend/limits.h"
#include "frontend/reading/binders.h"
#include "frontend/reading/types.h"

namespace logos::frontend {
namespace {

struct Reading {
  const Expr* expr;
  size_t end;
  Level level = Level::Operand;
  bool is_symbolic = true;  ///< No words join its parts, so it can be a phrase's last number.
};
using Readings = std::vector<Reading>;

/// What the matchers of one sentence and of its brackets share.
struct Attempt {
  const Scope& scope;
  Program& program;
  bool any_word_is_name = false;
  bool records_obstacle = false;
  std::set<std::string> binders{};  ///< Names that a phrase of the sentence may itself declare.
  Obstacle obstacle{};
  std::map<const Terms*, const Expr*> bracketed{};
  std::map<std::pair<const Terms*, size_t>, Terms> rejoined{};
  int depth = 0;
  int64_t steps_left = limit::kMatchingSteps;
  std::deque<Expr> expressions{};  ///< Of every reading, though only one is kept.
};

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

template <class Number>
Value parse_number(const Term& term, std::string_view type) {
  std::string digits = term.text;
  std::erase(digits, '_');
  Number number{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc{}) {
    fail(Fault::NumberTooLarge, term.span, term.text, type);
  }
  return number;
}

bool has_end(const Readings& readings, size_t end) {
  return std::ranges::find(readings, end, &Reading::end) != readings.end();
}

/// Names keep their case, so a function `show (x: Int)` leaves the sentence `Show x.` alone.
bool yields_to_built_in(const Phrase& phrase, const Term& word) {
  if (phrase.function == nullptr || phrase.elements.size() != 2) return false;
  return phrase.function->name != word.text &&
         std::ranges::any_of(built_in_vocabulary().phrases_at(word.keyword),
                             [](const Phrase* other) { return other->level == Level::Sentence; });
}

/// Where there are functions `f` and `F`, the word `F` means the second alone.
bool yields_to_namesake(const Phrase& phrase, const Term& word, const Vocabulary& vocabulary) {
  if (phrase.function == nullptr || phrase.function->name == word.text) return false;
  return lowercase(phrase.function->name) == word.keyword &&
         vocabulary.function_named(word.text) != nullptr;
}

class Matcher {
 public:
  Matcher(std::span<const Term> terms, Attempt& attempt) : terms_(terms), attempt_(attempt) {
    if (terms.size() > limit::kTermsInPhrase) {
      fail(Fault::PastLimit, terms.front().span, limit::kTermsInPhrase, "words in a phrase");
    }
    attempt.steps_left += limit::kMatchingStepsPerTerm * std::ssize(terms);
  }

  const Expr* whole(Level level) {
    for (const Reading& reading : level == Level::Sentence ? commands() : readings(0, level)) {
      if (reading.end == terms_.size()) return reading.expr;
      note_obstacle(reading.end, "the end of the phrase", nullptr);
    }
    return nullptr;
  }

 private:
  /// A phrase that has been matched up to some element.
  struct Partial {
    const Phrase& phrase;
    size_t start;
    std::vector<const Expr*> operands;
    Readings& found;
    size_t first_word = start;
    uint64_t clauses = 0;

    /// A slot and a place. From there the phrase has the same ends however it got there, and the
    /// first way is preferred, so trying it again would only make the search exponential.
    std::set<std::pair<size_t, size_t>> tried{};
  };

  void spend(int64_t steps) {
    attempt_.steps_left -= steps;
    if (attempt_.steps_left >= 0) return check_stack(terms_[0].span);
    Diagnostic diagnostic = diagnose(Fault::PastLimit, span_of(0, terms_.size()),
                                     limit::kMatchingSteps, "steps to read a sentence");
    diagnostic.help = "its words can be grouped in too many ways; add parentheses, or split it";
    throw Failure(std::move(diagnostic));
  }

  const Expr* make(Expr expr) {
    constexpr int64_t kStepsForReading = 30;
    spend(kStepsForReading);
    for (const Expr* operand : expr.operands) {
      if (operand != nullptr) expr.depth = std::max(expr.depth, operand->depth + 1);
    }
    if (expr.depth > limit::kPhraseDepth) {
      fail(Fault::PastLimit, expr.span, limit::kPhraseDepth, "nested phrases");
    }
    return &attempt_.expressions.emplace_back(std::move(expr));
  }
  Span span_of(size_t start, size_t end) const {
    return covering(terms_[start].span, terms_[end - 1].span);
  }
  bool is_at(size_t position, Term::Kind kind) const {
    return position < terms_.size() && terms_[position].kind == kind;
  }
  bool is_at(size_t position, std::string_view keyword) const {
    return position < terms_.size() && terms_[position].keyword == keyword;
  }

  void note_obstacle(size_t position, const std::string& expected, const Phrase* phrase) {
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

  /// Calls `visit` on each phrase that may start at `position`, or nearly does if that is recorded.
  template <class Visit>
  void for_phrases_at(size_t position, const Visit& visit) {
    if (position == terms_.size() || terms_[position].keyword.empty()) return;
    for (const Vocabulary* vocabulary : attempt_.scope.vocabularies) {
      for (const Phrase* phrase : attempt_.records_obstacle
                                      ? vocabulary->phrases_at(terms_[position].keyword)
                                      : vocabulary->phrases_opening(terms_.subspan(position))) {
        if (!yields_to_namesake(*phrase, terms_[position], *vocabulary)) visit(*phrase);
      }
    }
  }

  const Readings& commands() {
    Readings& found = memo_[{0, Level::Sentence}];
    for_phrases_at(0, [&](const Phrase& phrase) {
      const bool is_command = phrase.level == Level::Sentence || phrase.function != nullptr;
      if (!is_command || phrase.is_infix() || yields_to_built_in(phrase, terms_[0])) return;
      match_phrase(phrase, 0, nullptr, found);
    });
    add_calls(0, found);
    if (found.empty()) note_obstacle(0, "a sentence", nullptr);
    return found;
  }

  /// Every reading from `start` that binds at least as tightly as `level`, the preferred first.
  const Readings& readings(size_t start, Level level) {
    const auto [entry, is_new] = memo_.try_emplace({start, level});
    if (!is_new || start == terms_.size()) return entry->second;
    if (++attempt_.depth > limit::kPhraseDepth) {
      fail(Fault::PastLimit, terms_[start].span, limit::kPhraseDepth, "nested phrases");
    }
    spend(1);

    // Depth first, so that a longer operand is tried before a shorter one and what could follow it.
    Readings pending = openings(start, level);
    std::ranges::reverse(pending);
    Readings& found = entry->second;
    while (!pending.empty()) {
      const Reading left = pending.back();
      pending.pop_back();
      if (has_end(found, left.end)) continue;
      found.push_back(left);
      const Readings longer = extensions(start, left, level);
      pending.insert(pending.end(), longer.rbegin(), longer.rend());
    }
    --attempt_.depth;
    std::ranges::stable_sort(found, std::greater{}, &Reading::end);
    return found;
  }

  /// The readings that start with a term or with a phrase's first word.
  Readings openings(size_t start, Level level) {
    Readings found;
    if (const Expr* expr = single_term(terms_[start])) add_with_indices({expr, start + 1}, found);
    const auto plain = std::ssize(found);
    add_calls(start, found);
    for_phrases_at(start, [&](const Phrase& phrase) {
      const bool fits = phrase.level >= level || phrase.level == Level::Sign;
      if (fits && !phrase.is_infix()) match_phrase(phrase, start, nullptr, found);
    });
    std::ranges::stable_sort(found.begin() + plain, found.end(), std::greater{}, &Reading::end);
    return found;
  }

  Readings extensions(size_t start, const Reading& left, Level level) {
    Readings found;
    for_phrases_at(left.end, [&](const Phrase& phrase) {
      if (phrase.is_infix() && phrase.level >= level && phrase.level <= left.level) {
        match_phrase(phrase, start, &left, found);
      }
    });
    for (Reading& reading : found) reading.is_symbolic &= left.is_symbolic;
    std::ranges::stable_sort(found, std::greater{}, &Reading::end);
    return found;
  }

  void match_phrase(const Phrase& phrase, size_t start, const Reading* left, Readings& found) {
    Partial partial{phrase, start, std::vector<const Expr*>(phrase.slots.size()), found};
    if (left == nullptr) return match_elements(partial, 0, start, nullptr);
    partial.operands[0] = left->expr;
    partial.first_word = left->end;
    match_elements(partial, 1, left->end, nullptr);
  }

  /// `last` is the operand that ends at `position`, if one does.
  void match_elements(Partial& partial, size_t index, size_t position, const Reading* last) {
    spend(1);
    const Phrase& phrase = partial.phrase;
    if (index == phrase.elements.size()) return finish(partial, position, last);
    const Element& element = phrase.elements[index];
    if (element.kind == Element::Kind::Slot) return match_slot(partial, index, position);
    if (element.kind == Element::Kind::Clause) {
      const uint64_t before = partial.clauses;
      partial.clauses |= uint64_t{1} << element.clause;
      match_elements(partial, index + 1, position, last);
      partial.clauses = before;
      return match_elements(partial, element.end, position, last);
    }
    const auto is_here = [&](const std::string& spelling) { return is_at(position, spelling); };
    if (std::ranges::any_of(element.spellings, is_here)) {
      match_elements(partial, index + 1, position + 1, nullptr);
    } else if (attempt_.records_obstacle) {
      note_obstacle(position, '`' + element.spellings[0] + '`', &phrase);
    }
  }

  void match_slot(Partial& partial, size_t index, size_t position) {
    if (!partial.tried.emplace(index, position).second) return;
    const Phrase& phrase = partial.phrase;
    const int slot = phrase.elements[index].slot;
    const Readings options = slot_readings(phrase, index, position);
    if (options.empty()) {
      const Slot::Takes takes = phrase.slots[slot].takes;
      note_obstacle(position,
                    takes == Slot::Takes::Type                                      ? "a type"
                    : takes == Slot::Takes::Word                                    ? "a word"
                    : takes == Slot::Takes::Binder || takes == Slot::Takes::Indices ? "a name"
                    : takes == Slot::Takes::Axes                                    ? "an axis"
                                                                                    : "a value",
                    &phrase);
    }
    for (const Reading& operand : options) {
      partial.operands[slot] = operand.expr;
      match_elements(partial, index + 1, operand.end, &operand);
    }
    partial.operands[slot] = nullptr;
  }

  Readings slot_readings(const Phrase& phrase, size_t index, size_t position) {
    // Unless a word closes a number off, the words after it belong to something else.
    const bool is_closed = index + 1 < phrase.elements.size() &&
                           phrase.elements[index + 1].kind == Element::Kind::Word;
    switch (const Slot::Takes takes = phrase.slots[phrase.elements[index].slot].takes) {
      case Slot::Takes::Operand: return readings(position, operand_level(phrase));
      case Slot::Takes::Expression: return readings(position, Level::Choice);
      case Slot::Takes::Number: return numbers(position, is_closed);
      case Slot::Takes::Word:
        if (!is_at(position, Term::Kind::Word)) return {};
        return {{make({terms_[position].span, Value(terms_[position].keyword)}), position + 1}};
      case Slot::Takes::Binder:
        if (!is_at(position, Term::Kind::Word)) return {};
        return {{word_at(position), position + 1}};
      case Slot::Takes::Type: {
        size_t end = position;
        const Type* type = match_type(terms_, end, attempt_.program);
        if (type == nullptr) return {};
        return {{make({span_of(position, end), type}), end}};
      }
      default: return lists(takes, position, is_closed);
    }
  }

  const Expr* word_at(size_t position) {
    return make({terms_[position].span, Value(terms_[position].text)});
  }

  Readings numbers(size_t position, bool is_closed) {
    Readings found = readings(position, Level::Sum);
    if (!is_closed) std::erase_if(found, [](const Reading& one) { return !one.is_symbolic; });
    return found;
  }

  /// Some items of a list, and where they end.
  struct Items {
    std::vector<const Expr*> exprs;
    size_t end;
  };

  std::vector<Items> axes_at(size_t position) {
    if (is_at(position, "the") && is_at(position + 2, "axis") &&
        (is_at(position + 1, "last") || is_at(position + 1, "first"))) {
      return {{{make({span_of(position, position + 3),
                      Value(int64_t{is_at(position + 1, "last") ? -1 : 1})})},
               position + 3}};
    }
    std::vector<Items> found;
    const bool is_announced = is_at(position, "axis") || is_at(position, "axes");
    if (is_announced || is_at(position, Term::Kind::Number)) {
      for (const Reading& number : readings(position + (is_announced ? 1 : 0), Level::Sign))
        found.push_back({{number.expr}, number.end});
    }
    if (is_at(position, Term::Kind::Word)) found.push_back({{word_at(position)}, position + 1});
    return found;
  }

  std::vector<Items> indices_at(size_t position) {
    if (!is_at(position, Term::Kind::Word)) return {};
    const Expr* word = word_at(position);
    if (!is_at(position + 1, "from")) return {{{word, nullptr, nullptr}, position + 1}};
    std::vector<Items> found;
    for (const Reading& first : readings(position + 2, Level::Sum)) {
      if (!is_at(first.end, "to")) {
        note_obstacle(first.end, "`to`", nullptr);
        continue;
      }
      for (const Reading& last : readings(first.end + 1, Level::Sum))
        found.push_back({{word, first.expr, last.expr}, last.end});
    }
    return found;
  }

  /// Every list that starts there, the longest first.
  const Readings& lists(Slot::Takes takes, size_t start, bool is_closed) {
    const auto [entry, is_new] = lists_.try_emplace({takes, start, is_closed});
    Readings& found = entry->second;
    if (!is_new) return found;
    std::set<size_t> ends;
    for (std::vector<Items> pending{{{}, start}}; !pending.empty();) {
      const Items before = std::move(pending.back());
      pending.pop_back();
      std::vector<Items> options;
      if (takes == Slot::Takes::Axes) {
        options = axes_at(before.end);
      } else if (takes == Slot::Takes::Indices) {
        options = indices_at(before.end);
      } else {
        for (const Reading& number : readings(before.end, Level::Sum)) {
          if (is_closed || number.is_symbolic || is_at(number.end, "by"))
            options.push_back({{number.expr}, number.end});
        }
      }
      for (Items& items : options) {
        if (!ends.insert(items.end).second) continue;
        items.exprs.insert(items.exprs.begin(), before.exprs.begin(), before.exprs.end());
        found.push_back({make({span_of(start, items.end), ListLiteral{}, items.exprs}), items.end});
        for (const std::string_view joint : {",", "and", "by"}) {
          if ((joint == "by") == (takes == Slot::Takes::Shape) && is_at(items.end, joint))
            ++items.end;
        }
        if (items.end != found.back().end) pending.push_back(std::move(items));
      }
    }
    std::ranges::stable_sort(found, std::greater{}, &Reading::end);
    return found;
  }

  void finish(const Partial& partial, size_t end, const Reading* last) {
    if (has_end(partial.found, end)) return;
    const Phrase& phrase = partial.phrase;
    Application application{&phrase, partial.clauses};
    application.ends_in_attention = phrase.role == Role::Attention;
    if (last != nullptr) {
      const auto slot = std::ranges::find(partial.operands, last->expr) - partial.operands.begin();
      const auto* inner = last->expr->as<Application>();
      application.ends_in_number = phrase.slots[slot].takes == Slot::Takes::Number ||
                                   phrase.slots[slot].takes == Slot::Takes::Shape ||
                                   (inner != nullptr && inner->ends_in_number);
      if (inner != nullptr && inner->ends_in_attention) application.ends_in_attention = true;
    }
    const bool is_operator = is_at(partial.first_word, Term::Kind::Operator);
    const bool is_symbolic =
        phrase.level == Level::Operand || (is_operator && last != nullptr && last->is_symbolic);
    const Expr* expr = make({span_of(partial.start, end), application, partial.operands});
    partial.found.push_back({expr, end, phrase.level, is_symbolic});
  }

  /// `f(a, b)`, and `Call f with a and b`.
  void add_calls(size_t start, Readings& found) {
    if (is_at(start + 1, Term::Kind::Parentheses)) {
      const Phrase* function = attempt_.scope.function_named(terms_[start]);
      const std::vector<Terms>& items = terms_[start + 1].items;
      if (function == nullptr || function->slots.size() > items.size()) return;
      Expr call{span_of(start, start + 2), Application{function}};
      if (read_items(items, call) && call.operands.size() == function->slots.size())
        add_with_indices({make(std::move(call)), start + 2}, found);
    } else if (is_at(start, "call") && is_at(start + 1, Term::Kind::Word)) {
      const Phrase* function = attempt_.scope.function_named(terms_[start + 1]);
      if (function == nullptr) return note_obstacle(start + 1, "a function's name", nullptr);
      Partial partial{*function, start, {}, found};
      add_arguments(partial, start + 2);
    }
  }

  void add_arguments(Partial& call, size_t position) {
    spend(1);
    if (!call.tried.emplace(call.operands.size(), position).second) return;
    if (call.operands.size() == call.phrase.slots.size()) {
      const Application application{&call.phrase};
      call.found.push_back(
          {make({span_of(call.start, position), application, call.operands}), position});
      return;
    }
    const std::string joint = call.operands.empty() ? "with" : "and";
    if (!is_at(position, joint)) return note_obstacle(position, '`' + joint + '`', &call.phrase);
    for (const Reading& argument : readings(position + 1, Level::Not)) {
      call.operands.push_back(argument.expr);
      add_arguments(call, argument.end);
      call.operands.pop_back();
    }
  }

  /// Adds `reading`, and `reading[i]` or `reading[i, j, k]` for each index that follows it.
  void add_with_indices(Reading reading, Readings& found) {
    static const Phrase* const kItem = built_in_vocabulary().phrases_at("item").front();
    static const Phrase* const kLookup =
        &*std::ranges::find(built_in_vocabulary().phrases(), Role::Lookup, &Phrase::role);
    found.push_back(reading);
    while (is_at(reading.end, Term::Kind::Brackets)) {
      const Term& brackets = terms_[reading.end];
      Expr place{brackets.span, ListLiteral{}};
      if (brackets.items.empty() || !read_items(brackets.items, place)) return;
      const bool is_one = place.operands.size() == 1;
      Expr item{covering(reading.expr->span, brackets.span),
                Application{is_one ? kItem : kLookup},
                {is_one ? place.operands[0] : make(place), reading.expr}};
      reading = {make(std::move(item)), reading.end + 1};
      found.push_back(reading);
    }
  }

  const Expr* bracketed(const Terms& terms) {
    const auto [entry, is_new] = attempt_.bracketed.try_emplace(&terms);
    if (is_new) entry->second = Matcher(terms, attempt_).whole(Level::Choice);
    return entry->second;
  }

  /// An item that breaks off in a list of indices goes on after the comma.
  bool read_items(const std::vector<Terms>& items, Expr& parent) {
    for (size_t first = 0; first < items.size();) {
      const Expr* expr = bracketed(items[first]);
      size_t count = 1;
      const size_t most =
          std::ranges::any_of(items[first], opens_a_list) ? items.size() - first : 1;
      while (expr == nullptr && count < most)
        expr = bracketed(rejoined(std::span(items).subspan(first, ++count)));
      parent.operands.push_back(expr);
      first += count;
    }
    return std::ranges::count(parent.operands, nullptr) == 0;
  }

  const Terms& rejoined(std::span<const Terms> items) {
    Terms& terms = attempt_.rejoined[{items.data(), items.size()}];
    if (!terms.empty()) return terms;
    for (const Terms& item : items) {
      if (!terms.empty())
        terms.push_back({Term::Kind::Operator, end_of(terms.back().span), ",", ","});
      terms.insert(terms.end(), item.begin(), item.end());
    }
    return terms;
  }

  const Expr* single_term(const Term& term) {
    switch (term.kind) {
      case Term::Kind::Word: return name(term);
      case Term::Kind::Number:
        if (term.text.find_first_of(".eE") == std::string::npos) {
          return make({term.span, parse_number<int64_t>(term, "an Int")});
        }
        return make({term.span, parse_number<double>(term, "a Real")});
      case Term::Kind::Text:
        if (term.items.empty()) return make({term.span, Value(term.pieces[0])});
        return with_items(term, {term.span, Interpolation{term.pieces, term.decimals}});
      case Term::Kind::Brackets: return with_items(term, {term.span, ListLiteral{}});
      case Term::Kind::Parentheses: return parenthesised(term);
      default: return nullptr;
    }
  }

  const Expr* with_items(const Term& term, Expr expr) {
    return read_items(term.items, expr) ? make(std::move(expr)) : nullptr;
  }

  const Expr* parenthesised(const Term& term) {
    const bool is_one = term.items.size() == 1;
    const bool holds_a_list =
        !term.items.empty() && std::ranges::any_of(term.items[0], opens_a_list);
    if (!is_one && !holds_a_list) return nullptr;
    const Expr* inside = bracketed(is_one ? term.items[0] : rejoined(term.items));
    if (inside == nullptr) return nullptr;
    Expr closed = *inside;
    closed.span = term.span;
    if (auto* application = std::get_if<Application>(&closed.form)) {
      application->ends_in_number = false;
      application->ends_in_attention = false;
    }
    return make(std::move(closed));
  }

  const Expr* name(const Term& word) {
    const auto variable = attempt_.scope.variables.find(word.text);
    if (variable != attempt_.scope.variables.end()) {
      return make({word.span, Name{variable->second, word.text}});
    }
    if (word.keyword == "true" || word.keyword == "false") {
      return make({word.span, Value(word.keyword == "true")});
    }
    return attempt_.any_word_is_name || attempt_.binders.contains(word.text)
               ? make({word.span, Name{kNone, word.text}})
               : nullptr;
  }

  std::span<const Term> terms_;
  Attempt& attempt_;
  std::map<std::pair<size_t, Level>, Readings> memo_;
  std::map<std::tuple<Slot::Takes, size_t, bool>, Readings> lists_;
};

const Expr* copy_into(Program& program, const Expr* expr) {
  if (expr == nullptr) return nullptr;
  check_stack(expr->span);
  Expr& copy = program.expressions.emplace_back(*expr);
  for (const Expr*& operand : copy.operands) operand = copy_into(program, operand);
  return &copy;
}

}  // namespace

const Phrase* Scope::function_named(const Term& word) const {
  for (const Vocabulary* vocabulary : vocabularies) {
    if (const Phrase* function = vocabulary->function_named(word.text)) return function;
  }
  return built_in_vocabulary().function_named(word.keyword);
}

const Expr* match(std::span<const Term> terms, Level level, const Scope& scope, Program& program) {
  const auto read = [&](Attempt attempt) {
    return copy_into(program, Matcher(terms, attempt).whole(level));
  };
  if (const Expr* expr = read({scope, program})) return expr;

  const std::set<std::string> binders = possible_binders(terms);
  if (const Expr* expr = read({.scope = scope, .program = program, .binders = binders}))
    return expr;
  if (const Expr* expr = read({.scope = scope, .program = program, .any_word_is_name = true})) {
    return expr;
  }

  Attempt recorded{
      .scope = scope, .program = program, .records_obstacle = true, .binders = binders};
  Matcher(terms, recorded).whole(level);
  throw Failure(explain_mismatch(terms, recorded.obstacle, scope));
}

}  // namespace logos::frontend
