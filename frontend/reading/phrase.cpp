#include "frontend/reading/phrase.h"

#include <algorithm>

#include "frontend/faults.h"

namespace logos::frontend {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

bool is_slot(std::string_view part) { return part.starts_with('<') && part.ends_with('>'); }

Slot parse_slot(std::string_view part) {
  part = part.substr(1, part.size() - 2);
  Slot slot;
  constexpr std::string_view kMarks = " #*:'$%,^@";  // In the order of `Takes`.
  if (const size_t mark = kMarks.find(part.front()); mark != std::string_view::npos) {
    slot.takes = static_cast<Slot::Takes>(mark);
    part.remove_prefix(1);
  }
  slot.is_changed = part.ends_with('!');
  slot.is_deferred = slot.is_changed || part.ends_with('?');
  if (slot.is_deferred) part.remove_suffix(1);
  slot.is_deferred |= slot.is_list();
  slot.name = part;
  return slot;
}

void parse_words(std::string_view pattern, Phrase& phrase) {
  std::vector<size_t> open_clauses;
  int clauses = 0;
  for (std::string_view part : split(pattern, ' ')) {
    if (!phrase.form.empty()) phrase.form += ' ';
    if (part.starts_with('[')) {
      open_clauses.push_back(phrase.elements.size());
      phrase.elements.push_back({.kind = Element::Kind::Clause, .clause = clauses++});
      phrase.form += '[';
      part.remove_prefix(1);
    }
    const size_t closings = part.size() - (part.find_last_not_of(']') + 1);
    part.remove_suffix(closings);

    Element element;
    if (is_slot(part)) {
      element = {.kind = Element::Kind::Slot, .slot = static_cast<int>(phrase.slots.size())};
      phrase.slots.push_back(parse_slot(part));
      phrase.form += phrase.slots.back().name;
    } else {
      for (const auto spelling : split(part, '|')) element.spellings.push_back(lowercase(spelling));
      phrase.form += part.substr(0, part.find('|'));
    }
    phrase.elements.push_back(std::move(element));

    for (size_t closed = 0; closed < closings; ++closed) {
      phrase.elements[open_clauses.back()].end = phrase.elements.size();
      open_clauses.pop_back();
      phrase.form += ']';
    }
  }
}

void parse_call(std::string_view name, std::string_view parameters, Phrase& phrase) {
  phrase.form = std::string(name) + '(';
  for (const std::string_view part : split(parameters, ',')) {
    if (!phrase.slots.empty()) phrase.form += ", ";
    phrase.slots.push_back(parse_slot(part.substr(part.find('<'))));
    phrase.form += phrase.slots.back().name;
  }
  phrase.form += ')';
}

size_t first_word_of(const Phrase& phrase) { return phrase.is_infix() ? 1 : 0; }

/// "relu" and then "relu of", for a phrase whose first word is spelled `keyword`.
std::vector<std::string> openings_of(const Phrase& phrase, const std::string& keyword) {
  constexpr size_t kMostWords = 8;
  std::vector<std::string> openings{keyword};
  for (const Element& element : std::span(phrase.elements).subspan(first_word_of(phrase) + 1)) {
    if (element.spellings.size() != 1 || openings.size() == kMostWords) break;
    openings.push_back(openings.back() + ' ' + element.spellings[0]);
  }
  return openings;
}

}  // namespace

Phrase& Vocabulary::add(std::string_view pattern, Level level, Meaning meaning) {
  Phrase& phrase = phrases_.emplace_back();
  phrase.level = level;
  phrase.rank = phrases_.size();
  phrase.meaning = std::move(meaning);
  if (const size_t open = pattern.find('('); open != std::string_view::npos) {
    const std::string_view name = pattern.substr(0, open);
    parse_call(name, pattern.substr(open + 1, pattern.size() - open - 2), phrase);
    by_name_.emplace(name, &phrase);
    return phrase;
  }
  parse_words(pattern, phrase);
  index_words(phrase);
  return phrase;
}

void Vocabulary::index_words(const Phrase& phrase) {
  const std::vector<Element>& elements = phrase.elements;
  for (const std::string& keyword : elements[first_word_of(phrase)].spellings) {
    by_keyword_[keyword].push_back(&phrase);
    const std::vector<std::string> openings = openings_of(phrase, keyword);
    for (const std::string& opening : openings) by_opening_.try_emplace(opening);
    by_opening_[openings.back()].push_back(&phrase);
  }
  for (size_t index = 1; index < elements.size(); ++index) {
    const bool is_binder = elements[index].kind == Element::Kind::Slot &&
                           phrase.slots[elements[index].slot].takes == Slot::Takes::Binder;
    if (!is_binder) continue;
    const bool is_closed = index + 1 < elements.size() && !elements[index + 1].spellings.empty();
    for (const std::string& before : elements[index - 1].spellings) {
      around_binders_.emplace(before, is_closed ? elements[index + 1].spellings[0] : "");
    }
  }
}

const std::vector<const Phrase*>& Vocabulary::phrases_at(const std::string& keyword) const {
  static const std::vector<const Phrase*> kNoPhrases;
  const auto found = by_keyword_.find(keyword);
  return found == by_keyword_.end() ? kNoPhrases : found->second;
}

std::vector<const Phrase*> Vocabulary::phrases_opening(std::span<const Term> terms) const {
  std::vector<const Phrase*> phrases;
  std::string opening;
  for (const Term& term : terms) {
    const auto found = by_opening_.find(opening += term.keyword);
    if (found == by_opening_.end()) break;
    phrases.insert(phrases.end(), found->second.begin(), found->second.end());
    opening += ' ';
  }
  std::ranges::sort(phrases, {}, &Phrase::rank);
  return phrases;
}

const std::vector<const Phrase*>& Vocabulary::phrases_opening_like(const Phrase& phrase) const {
  const std::string& keyword = phrase.elements[first_word_of(phrase)].spellings[0];
  return by_opening_.at(openings_of(phrase, keyword).back());
}

bool Vocabulary::has_binder_between(const std::string& before, const std::string& after) const {
  return around_binders_.contains({before, after}) || around_binders_.contains({before, ""});
}

const Phrase* Vocabulary::function_named(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

}  // namespace logos::frontend
