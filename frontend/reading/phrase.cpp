#include "frontend/reading/phrase.h"

#include <algorithm>

namespace logos::frontend {
namespace {

/// "relu" and then "relu of", for a phrase whose first word is spelled `keyword`.
std::vector<std::string> openings_of(const Phrase& phrase, const std::string& keyword) {
  constexpr size_t kMostWords = 8;
  std::vector<std::string> openings{keyword};
  const auto words = std::span(phrase.elements).subspan(phrase.is_infix() ? 1 : 0);
  if (words[0].kind != Element::Kind::Word) return openings;
  for (const Element& element : words.subspan(1)) {
    if (element.spellings.size() != 1 || openings.size() == kMostWords) break;
    openings.push_back(openings.back() + ' ' + element.spellings[0]);
  }
  return openings;
}

}  // namespace

std::set<std::string> Phrase::words() const {
  std::set<std::string> words;
  for (const Element& element : elements)
    words.insert(element.spellings.begin(), element.spellings.end());
  return words;
}

Phrase& Vocabulary::add(std::string_view pattern, Level level, Meaning meaning) {
  Phrase phrase{.form = "", .level = level, .meaning = std::move(meaning), .subject = subject_};
  parse_pattern(pattern, phrase);
  return add(std::move(phrase));
}

Phrase& Vocabulary::add(Phrase phrase) {
  Phrase& added = phrases_.emplace_back(std::move(phrase));
  added.rank = phrases_.size();
  if (added.elements.empty()) {
    by_name_.emplace(added.call_name(), &added);
  } else if (is_indexed_ && !added.is_aside()) {
    index_words(added);
  }
  return added;
}

void Vocabulary::index_words(const Phrase& phrase) {
  const std::vector<Element>& elements = phrase.elements;
  for (const std::string& keyword : first_words_of(phrase)) {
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
  static const std::vector<const Phrase*> kNoPhrases;
  const std::vector<std::string> keywords = first_words_of(phrase);
  if (keywords.empty()) return kNoPhrases;
  const auto found = by_opening_.find(openings_of(phrase, keywords[0]).back());
  return found == by_opening_.end() ? kNoPhrases : found->second;
}

bool Vocabulary::has_binder_between(const std::string& before, const std::string& after) const {
  return around_binders_.contains({before, after}) || around_binders_.contains({before, ""});
}

const Phrase* Vocabulary::function_named(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

}  // namespace logos::frontend
