// What an editor needs to know of a file: what can be typed in it, and what its names refer to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "frontend/frontend.h"

namespace logos {

/// A completion for a phrase or one of its clauses. Its text alternates words[0], holes[0],
/// words[1] and so on, where a hole is a placeholder for an operand.
struct Template {
  enum class Place : uint8_t { SentenceStart, WithinSentence, Anywhere };

  std::string form;
  std::vector<std::string> words;
  std::vector<std::string> holes;
  Place place;
  std::filesystem::path module{};  ///< Empty for what is built in.
};

/// The completions of the built-in sentences and phrases, and of the prelude's.
std::vector<Template> built_in_templates(const std::filesystem::path& stdlib);

/// The phrases that a file defines, and those of the modules that it uses. Each heading is read on
/// its own, so a fault elsewhere in the file hides none of them.
std::vector<Template> templates_of(const Source& source, const std::filesystem::path& stdlib,
                                   const DraftFinder& draft_of = {});

/// The start of the sentence that is being typed at this byte of a line. It is nullopt in prose, a
/// heading, a comment or a text.
std::optional<std::string> sentence_before(const Source& source, int line, size_t offset);

/// The lines of the `## Use` headings.
std::vector<int> use_lines(const Source& source);

/// The line of the first heading that stands above code.
int first_code_line(const Source& source);

/// Where a variable or a parameter of the file is declared and used.
struct NameUses {
  std::string name;
  Span declaration;
  std::vector<Span> uses{};
};

std::vector<NameUses> names_of(const Program& program);

/// The errors that are known before tracing. A trace reports them again, along with its own.
const std::vector<Diagnostic>& reading_faults(const Program& program);

}  // namespace logos
