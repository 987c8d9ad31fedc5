// Finds the phrases that resemble a sentence that cannot be read, so that its error can suggest
// them.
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

  /// The name or word that an unknown word most likely misspells, or an empty string.
  std::string respelled(const std::string& word) const;

  /// How informative a word is: the fewer phrases have it, the higher its weight. It is nullopt for
  /// a name, a number or a bracket, which a suggestion must keep.
  std::optional<double> weight_of(const std::string& word) const;

  /// Phrases with the sentence's names and numbers filled into their slots. The key is the weight
  /// of the words that each one drops, so the best comes first.
  std::multimap<double, std::string> rewordings(std::span<const Term> given) const;

 private:
  const Scope& scope_;
  const Thesaurus& thesaurus_;
  std::vector<const Phrase*> phrases_;
  std::map<std::string, int> uses_;  ///< How many phrases have each word.
};

}  // namespace logos::frontend
