// Which phrases a run of terms resembles, by the words that they share.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "frontend/reading/matcher.h"
#include "frontend/reading/thesaurus.h"

namespace logos::frontend {

class Likeness {
 public:
  explicit Likeness(const Scope& scope);

  /// Whether it is a word that is neither a name nor in any phrase.
  bool is_unknown(const std::string& word) const;

  /// The name or word that an unknown word most likely misspells, or nothing.
  std::string respelled(const std::string& word) const;

  /// How much a word says: the fewer phrases have it, the more. Nothing for a name, a number or a
  /// bracket, which no offer may lose.
  std::optional<double> weight_of(const std::string& word) const;

  /// Phrases with all of the terms' names and numbers in their slots, by the weight of the words
  /// that they lose.
  std::multimap<double, std::string> rewordings(std::span<const Term> given) const;

 private:
  const Scope& scope_;
  const Thesaurus& thesaurus_;
  std::vector<const Phrase*> phrases_;
  std::map<std::string, int> uses_;  ///< How many phrases have each word.
};

}  // namespace logos::frontend
