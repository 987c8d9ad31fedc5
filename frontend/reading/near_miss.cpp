// Works out what a sentence that cannot be read was meant to be.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "frontend/faults.h"
#include "frontend/reading/matcher.h"
#include "frontend/reading/prelude.h"
#include "ir/formats.h"

namespace logos::frontend {
namespace {

constexpr size_t kMostSuggestions = 3;

/// Words that give away a part of LOGOS that is left out.
struct Omission {
  std::string_view words;
  std::string_view what;
};

constexpr auto kOmissions = std::to_array<Omission>({
    {" lut attention ", "`lut attention` phrases"},
    {" lane ", "lane phrases"},
    {" lanes ", "lane phrases"},
    {" ngram ", "n-gram phrases"},
    {" n - gram ", "n-gram phrases"},
    {" new map ", "maps"},
    {" new hashmap ", "maps"},
    {" new set ", "sets"},
    {" { ", "maps"},
    {" bigint ", "big integers"},
    {" 's ", "records"},
    {" inspect ", "records"},
    {" prove ", "proofs"},
    {" theorem ", "proofs"},
    {" trust that ", "proofs"},
    {" attempt all ", "concurrent tasks"},
    {" simultaneously ", "concurrent tasks"},
    {" launch a task ", "concurrent tasks"},
    {" await ", "concurrent tasks"},
    {" spawn ", "concurrent tasks"},
    {" pipe of ", "concurrent tasks"},
});

/// A term, and the one after it in the same brackets.
struct Place {
  const Term* term;
  const Term* next;
};

void flatten(std::span<const Term> terms, std::vector<Place>& places) {
  for (size_t index = 0; index < terms.size(); ++index) {
    places.push_back({&terms[index], index + 1 < terms.size() ? &terms[index + 1] : nullptr});
    for (const Terms& item : terms[index].items) flatten(item, places);
  }
}

std::string plural(size_t count) {
  return fmt::format("{} argument{}", count, count == 1 ? "" : "s");
}

class NearMiss {
 public:
  NearMiss(std::span<const Term> terms, const Scope& scope) : scope_(scope) {
    flatten(terms, places_);
    for (const Vocabulary* vocabulary : scope.all_vocabularies()) {
      for (const Phrase& phrase : vocabulary->phrases()) {
        if (phrase.elements.empty() && std::ranges::count(scope.vocabularies, vocabulary) == 0)
          continue;
        phrases_.push_back(&phrase);
        keywords_.merge(words_of(phrase));
      }
    }
    const std::set<std::string>& synonyms = Prelude::of(scope.stdlib).thesaurus().words();
    keywords_.insert(synonyms.begin(), synonyms.end());
    keywords_.insert({"let", "if", "otherwise", "while", "repeat", "return", "break", "call",
                      "true", "false", "int", "real", "float", "bool", "text", "seq", "list"});
  }

  Diagnostic explain(const Obstacle& obstacle) const {
    if (auto found = left_out()) return *found;
    if (auto found = stray_character()) return *found;
    if (auto found = missing_period(obstacle)) return *found;
    for (const Place& place : places_) {
      if (auto found = fault_at(place)) return *found;
    }
    return unfinished(obstacle);
  }

 private:
  static std::set<std::string> words_of(const Phrase& phrase) {
    return phrase.elements.empty() ? std::set{phrase.call_name()} : phrase.words();
  }

  bool is_variable(const Term& term) const { return scope_.variables.contains(term.text); }

  std::optional<Diagnostic> left_out() const {
    std::string words = " ";
    for (const Place& place : places_) {
      words += is_variable(*place.term) ? "name " : lowercase(place.term->text) + ' ';
    }
    const Span span = covering(places_.front().term->span, places_.back().term->span);
    for (const Omission& omission : kOmissions) {
      if (words.find(omission.words) != std::string::npos) {
        return diagnose(Fault::LeftOut, span, omission.what);
      }
    }
    for (const auto& [term, next] : places_) {
      const bool makes_record = term->keyword == "new" && !is_variable(*term) && next != nullptr &&
                                nearest(next->keyword, {"Seq", "List"}).empty();
      if (makes_record) return diagnose(Fault::LeftOut, span, "records");
    }
    return std::nullopt;
  }

  /// A line that could have ended the sentence, followed by one that starts with a capital.
  std::optional<Diagnostic> missing_period(const Obstacle& obstacle) const {
    if (std::ranges::count(obstacle.expected, "the end of the phrase") == 0) return std::nullopt;
    for (const auto& [term, next] : places_) {
      if (next == nullptr || next->span.line == term->span.end_line) continue;
      const bool is_obstacle =
          next->span.line == obstacle.span.line && next->span.column == obstacle.span.column;
      const bool starts_sentence =
          next->text != next->keyword || scope_.function_named(*next) != nullptr;
      if (!is_obstacle || !starts_sentence) continue;
      return diagnose(Fault::MissingPeriod, end_of(term->span));
    }
    return std::nullopt;
  }

  std::optional<Diagnostic> stray_character() const {
    for (const auto& [term, next] : places_) {
      const bool opens_text = term->text == "'" && next != nullptr && touch(term->span, next->span);
      if (term->kind != Term::Kind::Stray || (keywords_.contains(term->keyword) && !opens_text))
        continue;
      Diagnostic diagnostic = diagnose(Fault::StrayCharacter, term->span, quoted_token(term->text));
      if (term->text == "'" || term->text == "«") {
        diagnostic.help = "a text stands between double quotation marks";
      }
      if (term->text == ".")
        diagnostic.help = "LOGOS has phrases, and no methods or libraries' prefixes";
      return diagnostic;
    }
    return std::nullopt;
  }

  std::optional<Diagnostic> fault_at(const Place& place) const {
    const Term& term = *place.term;
    if (term.kind != Term::Kind::Word || is_variable(term) || narrow_format(term.keyword)) {
      return std::nullopt;
    }

    const Phrase* function = scope_.function_named(term);
    if (function == nullptr) {
      const bool is_known = std::ranges::any_of(
          forms_of(term.keyword), [&](const auto& form) { return keywords_.contains(form); });
      return is_known ? std::nullopt : std::optional(unknown_word(term));
    }
    const bool is_called = place.next != nullptr && place.next->kind == Term::Kind::Parentheses;
    if (!is_called || place.next->items.size() == function->slots.size()) return std::nullopt;
    return diagnose(Fault::ArgumentCount, covering(term.span, place.next->span), function->form,
                    plural(function->slots.size()), place.next->items.size());
  }

  /// The standard library's module that has the word in a heading, if just one has.
  std::optional<std::string> module_with(const Term& word) const {
    std::vector<std::string> modules;
    std::error_code missing;
    for (const auto& file : std::filesystem::directory_iterator(scope_.stdlib, missing)) {
      if (file.path().extension() != ".lg") continue;
      std::ifstream text(file.path());
      for (std::string line; std::getline(text, line);) {
        if (!line.starts_with("## To ") ||
            lowercase(line).find(' ' + word.keyword + ' ') == std::string::npos)
          continue;
        modules.push_back(file.path().stem().string());
        break;
      }
    }
    return modules.size() == 1 ? std::optional(modules.front()) : std::nullopt;
  }

  Diagnostic unknown_word(const Term& word) const {
    if (const std::optional<std::string> module = module_with(word)) {
      Diagnostic diagnostic = diagnose(Fault::UnknownWord, word.span, word.text);
      diagnostic.help = fmt::format(
          "the module \"{0}\" has a phrase with this word; add the line `## Use \"{0}\"`", *module);
      return diagnostic;
    }
    std::vector<std::string> candidates;
    for (const auto& [name, variable] : scope_.variables) candidates.push_back(name);
    std::ranges::sort(candidates);
    candidates.insert(candidates.end(), keywords_.begin(), keywords_.end());
    Diagnostic diagnostic =
        suggesting(diagnose(Fault::UnknownWord, word.span, word.text), word.text, candidates);
    const std::string near = nearest(word.text, candidates);
    if (!scope_.variables.contains(near)) list_phrases(phrases_like(near), diagnostic);
    return diagnostic;
  }

  /// The phrases that share the most words with the sentence; they must hold `required`, if any.
  std::vector<const Phrase*> phrases_like(const std::string& required) const {
    std::set<std::string> present{required};
    for (const Place& place : places_) {
      if (!is_variable(*place.term)) present.insert(place.term->keyword);
    }
    std::vector<const Phrase*> best;
    std::pair<std::ptrdiff_t, std::ptrdiff_t> best_fit;
    for (const Phrase* phrase : phrases_) {
      const std::set<std::string> words = words_of(*phrase);
      const auto shared =
          std::ranges::count_if(words, [&](const auto& word) { return present.contains(word); });
      if (required.empty() ? shared < 3 : !words.contains(required)) continue;
      const std::pair fit(shared, -std::ssize(words));
      if (fit > best_fit) best.clear();
      best_fit = std::max(best_fit, fit);
      if (fit == best_fit) best.push_back(phrase);
    }
    return best;
  }

  static void list_phrases(const std::vector<const Phrase*>& phrases, Diagnostic& diagnostic) {
    if (phrases.size() > kMostSuggestions) return;
    for (const Phrase* phrase : phrases) {
      diagnostic.notes.push_back({{}, fmt::format("this nearly fits `{}`", phrase->form)});
    }
  }

  Diagnostic unfinished(const Obstacle& obstacle) const {
    constexpr size_t kMostExpected = 6;
    std::vector<std::string> expected = obstacle.expected;
    if (expected.empty()) expected.emplace_back("a value");
    if (expected.size() > kMostExpected) {
      expected.resize(kMostExpected - 1);
      expected.emplace_back("another part of a phrase");
    }
    std::string options = expected.back();
    expected.pop_back();
    if (!expected.empty()) options = fmt::format("{} or {}", fmt::join(expected, ", "), options);

    const Span& span = obstacle.span.source ? obstacle.span : places_.front().term->span;
    const std::string found = obstacle.span.source ? obstacle.found : places_.front().term->text;
    Diagnostic diagnostic = diagnose(Fault::UnfinishedPhrase, span, options,
                                     found.empty() ? "nothing more" : '`' + found + '`');
    list_phrases(obstacle.phrases.empty() ? phrases_like("") : obstacle.phrases, diagnostic);
    const auto joins_operands = [&](const Phrase* phrase) {
      return (phrase->level == Level::Sum || phrase->level == Level::Product) &&
             phrase->elements[1].spells(lowercase(found));
    };
    if (std::ranges::any_of(phrases_, joins_operands)) {
      diagnostic.help = "an operand with several parts needs parentheses around it";
    }
    return diagnostic;
  }

  const Scope& scope_;
  std::vector<Place> places_;
  std::vector<const Phrase*> phrases_;
  std::set<std::string> keywords_;
};

}  // namespace

Diagnostic explain_mismatch(std::span<const Term> terms, const Obstacle& obstacle,
                            const Scope& scope) {
  return NearMiss(terms, scope).explain(obstacle);
}

}  // namespace logos::frontend
