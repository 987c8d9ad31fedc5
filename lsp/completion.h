// Completion: finds the phrases that could continue what has been typed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frontend/outline.h"
#include "lsp/document.h"

namespace logos::lsp {

struct Completion {
  std::string form;
  std::string origin;  ///< "built in", "prelude", or the module's name.
  std::string typed;   ///< What the edit replaces.
  Edit edit;
  std::optional<Edit> use{};  ///< The `## Use` heading that the file still lacks for it.
};

class Completer {
 public:
  Completer();

  /// Returns the completions, best first. With `as_snippets`, an edit is the whole phrase with a
  /// placeholder for each operand. Otherwise it is the words before the first operand.
  std::vector<Completion> complete(const Document& document, Position position,
                                   const DraftFinder& draft_of, bool as_snippets) const;

 private:
  std::vector<Template> built_in_;
  std::vector<Template> library_;
};

}  // namespace logos::lsp
