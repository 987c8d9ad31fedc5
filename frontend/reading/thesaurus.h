// The synonyms, plurals and filler words of the free reading, from stdlib/prelude/words.md.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontend/syntax/tree.h"

namespace logos::frontend {

using Words = std::vector<std::string>;

/// One interpretation of the terms from some position up to `end`, as words that phrases are
/// written in.
struct Sense {
  Words words;
  size_t end;
  int cost;  ///< 0 for the very word that was typed.
};

/// The kinds of filler word, which a free reading may skip, by their names in words.md.
namespace filler {
inline constexpr std::string_view kArticle = "(article)";
inline constexpr std::string_view kAnywhere = "(anywhere)";
inline constexpr std::string_view kBeforeName = "(noun)";
inline constexpr std::string_view kBeforeValue = "(link)";
}  // namespace filler

class Thesaurus {
 public:
  Thesaurus() = default;

  /// Reads a Markdown table. Each row has the words that phrases use, and then their synonyms.
  explicit Thesaurus(const Source& table);

  /// The senses that start at `position`. `is_name` marks the terms that are variables, which have
  /// no synonyms.
  std::vector<Sense> senses_at(std::span<const Term> terms, size_t position,
                               const std::vector<bool>& is_name) const;

  /// Every word of the table.
  const std::set<std::string>& words() const { return words_; }

 private:
  /// By synonym. Every prefix of one is a key too, so that a search knows when to stop.
  std::unordered_map<std::string, std::vector<Words>> meanings_;
  std::set<std::string> words_;
};

/// The word, in the singular and the plural, and with its American spelling.
Words forms_of(const std::string& word);

/// The number that a sense spells, as `3` or as `3th`, which is how every ordinal is normalized.
std::optional<int64_t> cardinal_of(const Sense& sense);
std::optional<int64_t> ordinal_of(const Sense& sense);

}  // namespace logos::frontend
