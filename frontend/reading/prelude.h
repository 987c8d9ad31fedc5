// The phrases that every program can use with no `## Use`. They are LOGOS, in stdlib/prelude/.
#pragma once

#include <deque>
#include <filesystem>
#include <mutex>

#include "frontend/reading/program.h"
#include "frontend/reading/thesaurus.h"
#include "frontend/syntax/markdown.h"

namespace logos::frontend {

/// Loading parses only the headings, so it takes a few milliseconds. A function's body is read when
/// it is first called.
class Prelude {
 public:
  struct Definition {
    Function function;
    Section section;
    std::mutex reading{};
    bool is_read = false;
    Program parts{};  ///< Holds the function's expressions and types.
  };

  /// It is loaded once for the process, and is empty if `stdlib` has none.
  static const Prelude& of(const std::filesystem::path& stdlib);

  explicit Prelude(std::filesystem::path stdlib);

  const Vocabulary& vocabulary() const { return vocabulary_; }
  const Thesaurus& thesaurus() const { return thesaurus_; }
  const std::deque<Definition>& definitions() const { return definitions_; }

 private:
  void add(const std::shared_ptr<const Source>& source, Section section);
  void read(Definition& definition) const;

  std::filesystem::path stdlib_;
  Vocabulary vocabulary_{/*is_indexed=*/false};
  Thesaurus thesaurus_;
  std::deque<Definition> definitions_;
};

}  // namespace logos::frontend
