// The list of phrases that need no `## Use`, with their meanings and examples. `logosc phrases`
// searches it, and docs/phrases.md is generated from it.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace logos::frontend {

struct Phrase;
class Thesaurus;

class Catalogue {
 public:
  struct Example {
    std::string text;  ///< An expression, or sentences with their periods.
    /// The same in PyTorch, or empty. For a sentence, it is the value that X then holds.
    std::string pytorch;
  };

  /// A definition of the prelude, or a built-in phrase with its other spellings.
  struct Entry {
    std::string subject;
    std::string meaning;
    std::string form{};                   ///< The first wording, without its alternatives.
    std::vector<std::string> wordings{};  ///< With `[optional words]` and `{one | of these}`.
    std::vector<Example> examples{};
    std::vector<const Phrase*> phrases{};  ///< One for each wording.
  };
  using Entries = std::vector<const Entry*>;

  explicit Catalogue(const std::filesystem::path& stdlib);

  /// Every entry, grouped by subject.
  Entries all() const;

  /// The entries that match `text`, best first. It is English words, or a name such as `np.cumsum`.
  Entries find(std::string_view text) const;

  /// The known word that `query` most likely misspells, or an empty string.
  std::string nearest_word(std::string_view query) const;

 private:
  const Thesaurus* thesaurus_;
  std::vector<Entry> entries_;
};

/// A line for each entry, with its form and meaning.
std::string lines_of(const Catalogue::Entries& entries);

/// The same, under their subjects.
std::string listing_of(const Catalogue::Entries& entries);

/// Each entry with all its wordings and examples.
std::string details_of(const Catalogue::Entries& entries);

/// The Markdown tables of docs/phrases.md and docs/from-numpy.md.
std::string phrase_tables(const Catalogue::Entries& entries);
std::string pytorch_tables(const Catalogue::Entries& entries);

}  // namespace logos::frontend
