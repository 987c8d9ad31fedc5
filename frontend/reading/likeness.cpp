#include "frontend/reading/likeness.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <set>

#include "frontend/faults.h"
#include "frontend/reading/loosening.h"
#include "frontend/reading/prelude.h"

namespace logos::frontend {
namespace {

constexpr double kRarest = 2;
constexpr double kAddedWord = 0.2;

/// What a sentence holds, whatever its order.
struct Contents {
  Words operands;
  Words numbers;
  Words ordinals;
  std::vector<double> weights;                   ///< Of each term.
  std::map<std::string, uint64_t> terms_saying;  ///< A bit for each term that can mean the word.

  double weight_of(uint64_t terms) const {
    double sum = 0;
    for (size_t term = 0; term < weights.size(); ++term)
      sum += (terms >> term & 1U) != 0 ? weights[term] : 0;
    return sum;
  }
};

/// One way through a pattern.
struct Path {
  std::string text{};
  uint64_t covered = 0;
  double added = 0;
  std::array<size_t, 3> taken{};  ///< Operands, numbers and ordinals.
};

std::optional<Path> past(const Element& element, Path path, const Contents& contents) {
  using enum Slot::Takes;
  std::string words;
  if (element.kind == Element::Kind::Word) {
    const auto said = std::ranges::find_if(element.spellings, [&](const std::string& word) {
      return contents.terms_saying.contains(word);
    });
    words = said != element.spellings.end() ? *said : element.shown;
    if (said != element.spellings.end()) path.covered |= contents.terms_saying.at(words);
    if (said == element.spellings.end())
      path.added += words.size() > 3 ? 4 * kAddedWord : kAddedWord / 4;
  } else if (element.takes != Flag) {
    const bool takes_number =
        element.takes == Number || element.takes == Shape || element.takes == Axes;
    if (!takes_number && element.takes != Operand && element.takes != Place &&
        element.takes != Ordinal)
      return std::nullopt;
    size_t sort = element.takes == Ordinal ? 2 : takes_number ? 1 : 0;
    if (sort == 0 && path.taken[0] == contents.operands.size() && path.taken[0] > 0) sort = 1;
    const Words& given = sort == 0   ? contents.operands
                         : sort == 1 ? contents.numbers
                                     : contents.ordinals;
    if (path.taken.at(sort) == given.size()) return std::nullopt;
    words = given[path.taken.at(sort)++];
  }
  path.text += (path.text.empty() || words.empty() ? "" : " ") + words;
  return path;
}

/// The best for each count of names and numbers taken.
std::map<std::array<size_t, 3>, Path> paths_through(const Phrase& phrase,
                                                    const Contents& contents) {
  using enum Element::Kind;
  std::vector<std::map<std::array<size_t, 3>, Path>> best(phrase.elements.size() + 1);
  const auto reach = [&](size_t index, const Path& path) {
    Path& rival = best[index].try_emplace(path.taken, path).first->second;
    if (contents.weight_of(path.covered) - path.added >
        contents.weight_of(rival.covered) - rival.added)
      rival = path;
  };
  reach(0, {});
  for (size_t index = 0; index < phrase.elements.size(); ++index) {
    const Element& element = phrase.elements[index];
    for (const auto& [taken, path] : best[index]) {
      if (element.kind == Clause || element.kind == Fork || element.kind == Jump)
        reach(element.target, path);
      if (element.kind == Clause || element.kind == Fork || element.kind == Again) {
        reach(index + 1, path);
      } else if (element.kind != Jump) {
        if (const std::optional<Path> next = past(element, path, contents)) reach(index + 1, *next);
      }
    }
  }
  return best.back();
}

/// What the words say of an axis, as an aside.
std::pair<std::string, uint64_t> aside_in(const Contents& contents, uint64_t covered) {
  for (const char* noun : {"row", "column"}) {
    const auto said = contents.terms_saying.find(noun);
    if (said != contents.terms_saying.end() && (said->second & ~covered) != 0)
      return {std::string(" in each ") + noun, said->second};
  }
  return {};
}

}  // namespace

Likeness::Likeness(const Scope& scope)
    : scope_(scope), thesaurus_(Prelude::of(scope.stdlib).thesaurus()) {
  for (const Vocabulary* vocabulary : scope.all_vocabularies()) {
    for (const Phrase& phrase : vocabulary->phrases()) {
      const std::set<std::string> words = phrase.words();
      for (const std::string& word : words) ++uses_[word];
      if (!words.empty() && !phrase.is_aside() && phrase.level != Level::Sentence)
        phrases_.push_back(&phrase);
    }
  }
}

bool Likeness::is_unknown(const std::string& word) const {
  const bool is_plain =
      std::ranges::all_of(word, [](uint8_t mark) { return std::isalpha(mark) != 0; });
  return is_plain && !scope_.variables.contains(word) && word != "true" && word != "false" &&
         scope_.function_named({.span = {}, .text = word, .keyword = lowercase(word)}) == nullptr &&
         std::ranges::none_of(forms_of(lowercase(word)), [&](const std::string& form) {
           return uses_.contains(form) || thesaurus_.words().contains(form);
         });
}

std::string Likeness::respelled(const std::string& word) const {
  if (!is_unknown(word)) return "";
  Words candidates;
  for (const auto& [name, variable] : scope_.variables) candidates.push_back(name);
  std::ranges::sort(candidates);
  for (const auto& [known, count] : uses_) candidates.push_back(known);
  candidates.insert(candidates.end(), thesaurus_.words().begin(), thesaurus_.words().end());
  return nearest(word, candidates);
}

std::optional<double> Likeness::weight_of(const std::string& word) const {
  if (scope_.variables.contains(word) ||
      word.find_first_of("0123456789()[]\"") != std::string::npos)
    return std::nullopt;
  const std::string keyword = lowercase(word);
  int uses = 0;
  const Terms alone{{.span = {}, .text = word, .keyword = keyword}};
  for (const Sense& sense : thesaurus_.senses_at(alone, 0, {false})) {
    if (sense.words[0] == filler::kArticle || sense.words[0] == filler::kAnywhere) return 0;
    const auto found = uses_.find(sense.words.back());
    if (found != uses_.end()) uses = std::max(uses, found->second);
  }
  constexpr size_t kShortestTelling = 5;
  const bool is_small = keyword.size() < kShortestTelling && uses > 40;
  if (keyword == "," || is_small) return 0.1;
  return uses == 0 ? kRarest / 4 : kRarest / (1 + std::log10(uses));
}

std::multimap<double, std::string> Likeness::rewordings(std::span<const Term> given) const {
  const auto is_variable = [&](const Term& term) { return scope_.variables.contains(term.text); };
  const Terms terms = loosened(given, scope_, is_variable);
  if (terms.size() >= 64) return {};
  std::vector<bool> is_name;
  for (const Term& term : terms) is_name.push_back(is_variable(term));
  Contents contents;
  for (size_t at = 0; at < terms.size(); ++at) {
    const Term& term = terms[at];
    const bool is_bracket = !term.items.empty();
    const bool is_list = is_bracket && term.items.size() > 1;
    contents.weights.push_back(is_bracket ? 0 : weight_of(term.text).value_or(0));
    if (term.kind == Term::Kind::Number && at > 1 && terms[at - 1].keyword == "by" &&
        terms[at - 2].kind == Term::Kind::Number) {
      contents.numbers.back() += " by " + term.text;
    } else if (term.kind == Term::Kind::Number) {
      contents.numbers.push_back((at > 0 && terms[at - 1].text == "-" ? "-" : "") + term.text);
    } else if (is_bracket) {
      (is_list ? contents.numbers : contents.operands).push_back(text_at(term.span));
    } else if (is_name[at]) {
      if (std::ranges::count(contents.operands, term.text) == 0)
        contents.operands.push_back(term.text);
    } else {
      for (const Sense& sense : thesaurus_.senses_at(terms, at, is_name)) {
        if (ordinal_of(sense) && sense.end == at + 1 && sense.cost <= 2)
          contents.ordinals.push_back(term.text);
        for (const std::string& word : sense.words)
          contents.terms_saying[word] |= (uint64_t{1} << sense.end) - (uint64_t{1} << at);
      }
    }
  }

  std::multimap<double, std::string> found;
  const double whole = contents.weight_of(~uint64_t{0});
  for (const Phrase* phrase : phrases_) {
    for (const auto& [taken, path] : paths_through(*phrase, contents)) {
      const auto [aside, said] = phrase->axes_slot != kNone ? aside_in(contents, path.covered)
                                                            : std::pair<std::string, uint64_t>{};
      const double kept = contents.weight_of(path.covered | said);
      if (taken[0] < contents.operands.size() || contents.weight_of(path.covered) < kRarest / 3 ||
          kept < whole / 3) {
        continue;
      }
      const auto numbers_lost = static_cast<double>(contents.numbers.size() - taken[1]);
      found.emplace(whole - kept + path.added + numbers_lost + kAddedWord, path.text + aside);
    }
  }
  return found;
}

}  // namespace logos::frontend
