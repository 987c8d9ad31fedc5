// Every phrase that a program can use with no `## Use`, with its meaning and examples.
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
    std::string text;     ///< An expression, or sentences with their periods.
    std::string pytorch;  ///< Its value, or for a sentence what X then holds. May be empty.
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

  /// Those of one subject stand together.
  Entries all() const;

  /// The entries that have the words of `query`, best first. It may be a name such as `np.cumsum`.
  Entries find(std::string_view text) const;

  /// What `query` most likely misspells, or nothing.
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

/// In Markdown, for docs/phrases.md and docs/from-numpy.md.
std::string phrase_tables(const Catalogue::Entries& entries);
std::string pytorch_tables(const Catalogue::Entries& entries);

}  // namespace logos::frontend
