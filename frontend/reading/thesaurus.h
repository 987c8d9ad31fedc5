// Other ways to say the words that phrases are written in.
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

/// One way to take some of a sentence's terms.
struct Sense {
  Words words;
  size_t end;
  int cost;  ///< 0 for the very word that was typed.
};

/// Classes of words that add nothing, as the table of words names them.
namespace filler {
inline constexpr std::string_view kArticle = "(article)";
inline constexpr std::string_view kAnywhere = "(anywhere)";
inline constexpr std::string_view kBeforeName = "(noun)";
inline constexpr std::string_view kBeforeValue = "(link)";
}  // namespace filler

class Thesaurus {
 public:
  Thesaurus() = default;

  /// Each row of a Markdown table has some words, and then other ways to say them.
  explicit Thesaurus(const Source& table);

  /// Those that start at `position`. `is_name` has an entry for each term; a name is only itself.
  std::vector<Sense> senses_at(std::span<const Term> terms, size_t position,
                               const std::vector<bool>& is_name) const;

  /// Every word of the table.
  const std::set<std::string>& words() const { return words_; }

 private:
  /// Each start of a wording is a key too, so that a search knows when to stop.
  std::unordered_map<std::string, std::vector<Words>> meanings_;
  std::set<std::string> words_;
};

/// The word, in the singular and the plural, and with its American spelling.
Words forms_of(const std::string& word);

/// Of a sense that is digits, or digits and `th`.
std::optional<int64_t> cardinal_of(const Sense& sense);
std::optional<int64_t> ordinal_of(const Sense& sense);

}  // namespace logos::frontend
