// Source locations, diagnostics, and the exception that carries them.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace logos {

struct Source {
  std::string path;
  std::vector<std::string> lines;
};

/// Whether a byte of UTF-8 is the first of its character.
inline bool starts_code_point(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U;
}

/// A stretch of source text. Lines and columns count from 1, columns in code points.
struct Span {
  std::shared_ptr<const Source> source;
  int line = 0;
  int column = 0;
  int end_line = 0;
  int end_column = 0;  ///< One past the last marked character.

  /// For a sentence in an imported module: the sentence of the user's program that called it.
  std::shared_ptr<const Span> caller{};
};

/// The whole lines that `span` touches, trimmed and joined by spaces.
std::string sentence_at(const Span& span);

/// The text that `span` marks, with its lines trimmed and joined by spaces.
std::string text_at(const Span& span);

/// The text of `whole`, with `words` in place of its `part`.
std::string text_with(const Span& whole, const Span& part, std::string_view words);

/// "FILE:LINE:COLUMN", or nothing for a span with no source.
std::string location_of(const Span& span);

struct Note {
  Span span;
  std::string text;
};

struct Diagnostic {
  std::string code;  ///< Stable: "E0201" for an error, "W0001" for a warning.
  Span span;
  std::string headline;
  std::vector<Note> notes{};
  std::string help{};
  std::vector<std::string> offers{};  ///< Whole sentences that would work, best first.
  Span sentence{};                    ///< The text that an offer would replace.
};

std::string render(const Diagnostic& diagnostic);

/// A fault in a program or its data. `what()` is ready to print.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message);
  explicit Error(Diagnostic diagnostic);
  explicit Error(std::vector<Diagnostic> diagnostics);

  /// The first diagnostic's headline, without its location, code or quoted source.
  std::string message() const;

  /// Empty for a fault that has no place in a program, such as a missing file.
  const std::vector<Diagnostic>& diagnostics() const { return diagnostics_; }

 private:
  std::vector<Diagnostic> diagnostics_;
};

}  // namespace logos
