// The variations that a free reading allows. Each is implemented once, and applies to every phrase.
#include <algorithm>
#include <functional>

#include "frontend/reading/matching.h"

namespace logos::frontend {
namespace {

bool is_article(const Element& word) { return word.spells("the") || word.spells("a"); }

bool may_be_left_out(const Element& word) {
  return is_article(word) || word.spells("of") || word.spells("is") || word.spells("with");
}

bool spells(std::span<const Element> elements, const Words& words) {
  return words.size() <= elements.size() &&
         std::ranges::equal(
             elements.first(words.size()), words,
             [](const Element& element, const std::string& word) { return element.spells(word); });
}

const Phrase& built_in_infix(const std::string& word) {
  return **std::ranges::find_if(built_in_vocabulary().phrases_at(word), &Phrase::is_infix);
}

}  // namespace

void Matcher::find_senses() {
  std::vector<bool> is_name;
  for (const Term& term : terms_) is_name.push_back(attempt_.scope.variables.contains(term.text));
  std::set<std::string> words;
  for (size_t position = 0; position < terms_.size(); ++position) {
    senses_.push_back(attempt_.thesaurus->senses_at(terms_, position, is_name));
    if (is_at(position, ",")) words.insert("and");
    for (const Sense& sense : senses_.back()) words.insert(sense.words.begin(), sense.words.end());
  }
  senses_.emplace_back();
  says_items_ = words.contains("elementwise") || words.contains("entry");
  if (words.empty()) return;
  for (const Vocabulary* vocabulary : attempt_.scope.all_vocabularies()) {
    for (const Phrase& phrase : vocabulary->phrases()) {
      if (!phrase.elements.empty() && (attempt_.records_obstacle || could_match(phrase, words)))
        candidates_.push_back(&phrase);
    }
  }
}

bool Matcher::could_match(const Phrase& phrase, const std::set<std::string>& words) {
  using enum Element::Kind;
  const std::vector<Element>& elements = phrase.elements;
  std::vector<bool> is_reached(elements.size() + 1);
  is_reached[0] = true;
  for (size_t index = 0, furthest = 0; index <= furthest && index < elements.size(); ++index) {
    const Element& element = elements[index];
    if (!is_reached[index]) continue;
    const auto reach = [&](size_t next) {
      is_reached[next] = true;
      furthest = std::max(furthest, next);
    };
    if (element.kind == Clause || element.kind == Fork || element.kind == Jump)
      reach(element.target);
    const bool passes =
        element.kind != Word ||
        std::ranges::any_of(element.spellings, [&](auto& word) { return words.contains(word); }) ||
        may_be_left_out(element);
    if (passes && element.kind != Jump) reach(index + 1);
  }
  return is_reached.back();
}

/// The longest run of terms at `position` that means `word`, or null.
const Sense* Matcher::sense_at(size_t position, std::string_view word) const {
  const Sense* found = nullptr;
  if (position >= senses_.size()) return found;
  for (const Sense& sense : senses_[position]) {
    const bool is_longer = found == nullptr || sense.end > found->end;
    if (sense.words.size() == 1 && sense.words[0] == word && is_longer) found = &sense;
  }
  return found;
}

const Sense* Matcher::filler_at(size_t position) const {
  for (const std::string_view kind : {filler::kAnywhere, filler::kArticle, {"elementwise"}}) {
    if (const Sense* filler = sense_at(position, kind)) return filler;
  }
  // `the matrix S` is S, but `the matrix exponential of S` is not `the exponential of S`.
  const Sense* noun = sense_at(position, filler::kBeforeName);
  const bool names_next = noun != nullptr && noun->end < terms_.size() &&
                          (attempt_.scope.variables.contains(terms_[noun->end].text) ||
                           is_at(noun->end, Term::Kind::Parentheses) || is_at(noun->end, "the"));
  return names_next ? noun : nullptr;
}

int Matcher::cost_of_skipping(const Sense& filler) {
  return filler.words[0] == filler::kArticle ? cost::kArticle : cost::kFiller;
}

void Matcher::match_word_freely(Partial& partial, const Progress& progress) {
  if (!is_new(partial, progress)) return;
  const auto elements = std::span(partial.phrase.elements).subspan(progress.index);
  const Element& word = elements[0];
  const size_t position = progress.position;
  for (const Sense& sense : senses_[position]) {
    if (!spells(elements, sense.words)) continue;
    const int telling = may_be_left_out(word) || word.spells("and") ? 0 : 1;
    // A word of the program's own phrase is that word, even where a variable has the same name.
    const bool is_as_written = is_own(partial.phrase) && sense.end == position + 1 &&
                               sense.words == Words{terms_[position].keyword};
    partial.telling_words += telling;
    match_elements(partial, {progress.index + sense.words.size(), sense.end,
                             progress.cost + (is_as_written ? 0 : sense.cost)});
    partial.telling_words -= telling;
  }
  leave_word_out(partial, progress);
  match_asides(partial, progress);
  if (position == partial.first_word) return;

  if (const Sense* filler = filler_at(position))
    match_elements(partial, progress.skipping(filler->end, cost_of_skipping(*filler)));
  if (is_at(position, ",")) {
    Progress after = progress.skipping(position + 1, cost::kComma);
    after.needs_word = true;
    match_elements(partial, after);
  }
  // `with weight W, bias B and epsilon E`.
  const bool joins = (is_at(position, ",") && (word.spells("and") || word.spells("with"))) ||
                     (is_at(position, "and") && word.spells("with"));
  if (joins && partial.telling_words > 0)
    match_elements(partial, {progress.index + 1, position + 1, progress.cost + cost::kFiller});
  if (attempt_.records_obstacle && partial.telling_words > 0)
    note_obstacle(position, '`' + word.spellings[0] + '`', &partial.phrase);
}

void Matcher::leave_word_out(Partial& partial, const Progress& progress) {
  const Phrase& phrase = partial.phrase;
  const Element& word = phrase.elements[progress.index];
  const size_t next = progress.index + 1;
  if (is_article(word)) return match_elements(partial, progress.at(next, cost::kArticle));
  if (next == phrase.elements.size()) return;
  const bool has_started = progress.position > partial.first_word;

  // `with stride 2 padding 1`, and `X greater than 0` if X is one term.
  const bool is_plain_copula = word.spells("is") && !has_started && phrase.is_infix() &&
                               partial.first_word == partial.start + 1;
  if ((word.spells("with") && has_started) || is_plain_copula) {
    Progress without = progress.at(next, cost::kWordLeftOut);
    without.needs_word = true;
    return match_elements(partial, without);
  }

  const Element& slot = phrase.elements[next];
  if (!word.spells("of") || !has_started || progress.needs_word ||
      slot.kind != Element::Kind::Slot || slot.takes != Slot::Takes::Operand ||
      progress.position <= partial.start || partial.operands[slot.slot] != nullptr) {
    return;
  }
  // `the mean square of X`; and `log(P)`, which nothing after it can join.
  const size_t position = progress.position;
  if (is_at(position, Term::Kind::Parentheses)) {
    const Expr* inside = partial.operands[slot.slot] = single_term(terms_[position]);
    if (inside != nullptr && inside->as<ListLiteral>() == nullptr)
      match_elements(partial, {next + 1, position + 1, progress.cost + cost::kArticle});
  } else if (!is_at(position, "-") && progress.last == nullptr &&
             sense_at(position, "the") == nullptr) {
    match_elements(partial, progress.at(next, cost::kWordLeftOut));
  }
  // `X minus its mean`.
  if (!phrase.is_infix()) {
    partial.operands[slot.slot] = pronoun(position - 1);
    match_elements(partial, {next + 1, position, progress.cost + cost::kOperandLeftOut});
  }
  partial.operands[slot.slot] = nullptr;
}

const Expr* Matcher::pronoun(size_t position) {
  return make({.span = terms_[position].span, .form = Pronoun{}, .lacks_subject = true});
}

void Matcher::match_asides(Partial& partial, const Progress& progress) {
  const Phrase& phrase = partial.phrase;
  const size_t position = progress.position;
  if (phrase.axes_slot == kNone && phrase.selection_slot == kNone) return;
  if (phrase.is_infix() && position == partial.first_word && progress.index > 1) return;
  const bool at_end = progress.index == phrase.elements.size();
  if (at_end && is_at(position, ","))
    match_asides(partial, progress.skipping(position + 1, cost::kComma));

  const auto [entry, is_first] = asides_.try_emplace(position);
  for (const Phrase* aside : is_first ? candidates_ : std::vector<const Phrase*>{}) {
    if (!aside->is_aside() || position == terms_.size()) continue;
    Readings own;
    match_phrase(*aside, position, nullptr, own);
    entry->second.insert(entry->second.end(), own.begin(), own.end());
  }
  const Element* word = at_end ? nullptr : &phrase.elements[progress.index];
  const bool has_operand = std::ranges::any_of(partial.operands, std::identity{});
  for (const Reading& reading : Readings(entry->second)) {
    const Phrase& aside = *reading.expr->as<Application>()->phrase;
    const bool selects = aside.points == Points::Selection;
    if ((selects ? phrase.selection_slot : phrase.axes_slot) == kNone) continue;
    if (aside.is_adjective && (at_end || word->spells("of"))) continue;
    // `the largest negative entry`, but not `the negative mean`.
    const bool is_before_entry = !at_end && (word->spells("entry") || word->spells("entries"));
    if (selects && !has_operand && !is_before_entry) continue;
    // In `the sum over k of E`, k is an index and no axis.
    const bool may_be_index = attempt_.binders.contains(terms_[reading.end - 1].text) &&
                              sense_at(reading.end - 1, "axis") == nullptr;
    if (!has_operand && may_be_index && is_at(position, "over")) continue;
    // `of each row of X` is better taken as the operand, which other phrases can then see too.
    const bool could_be_operand = !has_operand && sense_at(position, "of") != nullptr;
    const int extra = cost::kAside + (could_be_operand ? cost::kWordLeftOut : 0);
    partial.asides.push_back(reading.expr);
    match_elements(partial, {progress.index, reading.end,
                             progress.cost + reading.cost - cost::kPhrase + extra});
    partial.asides.pop_back();
  }
}

void Matcher::attach_asides(const Partial& partial, Expr& expr) {
  for (const int slot : {partial.phrase.axes_slot, partial.phrase.selection_slot}) {
    std::vector<const Expr*> asides = partial.asides;
    std::erase_if(asides, [&](const Expr* aside) {
      const bool selects = aside->as<Application>()->phrase->points == Points::Selection;
      return selects != (slot == partial.phrase.selection_slot);
    });
    if (slot != kNone && !asides.empty())
      expr.operands[slot] = make({asides[0]->span, ListLiteral{}, asides});
  }
}

Readings Matcher::ordinals(size_t position) {
  Readings found;
  if (!is_free() || position == terms_.size()) return found;
  for (const Sense& sense : senses_[position]) {
    if (const std::optional<int64_t> number = ordinal_of(sense))
      found.push_back({make({span_of(position, sense.end), Value(*number)}), sense.end});
  }
  // `the k-th row`.
  if (is_at(position + 1, "th")) {
    if (const Expr* number = single_term(terms_[position])) found.push_back({number, position + 2});
  }
  return found;
}

/// A comparison without its left side: `negative`, `greater than 0`, `that are at most 1`.
Readings Matcher::tests(size_t position, bool may_be_symbol) {
  Readings found;
  if (!is_free()) return found;
  const Sense* relative = sense_at(position, "that");
  for (const Phrase* phrase : candidates_) {
    if (phrase->level != Level::Comparison || !phrase->is_infix()) continue;
    Partial partial{*phrase, position, std::vector<const Expr*>(phrase->slots.size()), found};
    partial.operands[phrase->elements[0].slot] = pronoun(position);
    if (relative != nullptr) {
      match_elements(partial, {1, relative->end});
      match_elements(partial, {1, past(relative->end, "is"), cost::kFiller});
    } else if (phrase->elements[1].spells("is")) {
      match_elements(partial, {.index = 2, .position = position, .needs_word = true});
    } else if (may_be_symbol && is_at(position, Term::Kind::Operator)) {
      match_elements(partial, {1, position});
    }
  }
  for (const Reading& left : Readings(found)) {
    for (const char* joint : {"and", "or", "but"}) {
      if (!is_at(left.end, joint) || left.end + 1 == terms_.size()) continue;
      const Application both{.phrase = &built_in_infix(joint[0] == 'o' ? "or" : "and"),
                             .is_free = true};
      for (const Reading& right : tests(left.end + 1, may_be_symbol)) {
        found.push_back({make({span_of(position, right.end), both, {left.expr, right.expr}}),
                         right.end, Level::And, false, left.cost + right.cost});
      }
    }
  }
  // Whatever else they compare with, they are about the subject.
  for (Reading& test : found) {
    Expr& open = attempt_.expressions.emplace_back(*test.expr);
    open.lacks_subject = true;
    test.expr = &open;
    --test.cost;
  }
  return found;
}

void Matcher::extend_freely(size_t start, const Reading& left, Level level, Readings& found) {
  if (const Sense* filler = filler_at(left.end); filler != nullptr &&
                                                 filler->words[0] != filler::kBeforeName &&
                                                 filler->words[0] != filler::kArticle) {
    found.push_back({left.expr, filler->end, left.level, left.is_symbolic,
                     left.cost + cost_of_skipping(*filler)});
  }
  // In `X minus Y, squared`, a pause closes off all that came before it.
  const bool is_pause = is_at(left.end, ",") || sense_at(left.end, "then") != nullptr;
  if (!is_pause || level != Level::Choice || left.expr->lacks_subject) return;
  const size_t after_comma = is_at(left.end, ",") ? left.end + 1 : left.end;
  for (const size_t end : {after_comma, past(after_comma, "then"), past(after_comma, "all")}) {
    if (end == left.end || end == terms_.size()) continue;
    found.push_back({enclosed(*left.expr, span_of(start, left.end)), end, Level::Operand, false,
                     left.cost + cost::kComma});
  }
}

}  // namespace logos::frontend
