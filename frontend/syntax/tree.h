// The syntax tree: a file's functions and sentences. An expression is still a flat run of terms,
// because it takes the table of phrases to group them (reading/matcher.h).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/diagnostic.h"

namespace logos::frontend {

struct Section;
struct Term;
using Terms = std::vector<Term>;

/// A word, an operator, a literal, or a pair of brackets with all that is inside.
struct Term {
  enum class Kind : uint8_t { Word, Operator, Number, Text, Parentheses, Brackets, Stray };

  Kind kind = Kind::Word;
  Span span;
  std::string text{};
  /// The text in lower case, as phrases match it. It is empty for a text literal or a bracket.
  std::string keyword{};

  /// What stands between the commas of a bracket, or in the braces of a text.
  std::vector<Terms> items{};

  /// A text literal alternates pieces[0], items[0], pieces[1] and so on.
  std::vector<std::string> pieces{};
  std::vector<std::optional<int>> decimals{};  ///< For each item of a text.
};

struct Sentence {
  enum class Kind : uint8_t { Let, If, Otherwise, While, Repeat, Return, Break, Command };

  Kind kind = Kind::Command;
  Span span;                             ///< Without the block.
  Term name{};                           ///< What `Let` or `Repeat` names.
  Terms qualifier{};                     ///< The type of a `Let`, or the first value of a `Repeat`.
  Terms phrase{};                        ///< The value, the condition, or the whole command.
  std::vector<Sentence> body{};          ///< The block.
  std::vector<Sentence> alternatives{};  ///< Each `Otherwise` of an `If`.
};

struct ParameterText {
  Terms words;  ///< The name, perhaps after `state`.
  Terms type;   ///< With any `or DEFAULT`. Empty for a flag, or where the name comes again.

  bool is_state() const { return words.size() > 1; }
};

struct FunctionText {
  Span span;
  std::string heading{};  ///< Between `To` and the colon. Empty for `## Main`.
  std::vector<ParameterText> parameters{};
  Terms result{};
  std::vector<Sentence> body{};
};

struct FileText {
  Span start;
  std::vector<Term> uses{};
  std::vector<FunctionText> functions{};
};

/// Throws an Error that lists every fault in the file's structure.
FileText parse_structure(const std::string& text, const std::string& path);

/// One function of a file that is known to be well formed.
FunctionText parse_function(const Section& section, const std::shared_ptr<const Source>& source);

/// A run of terms that stands in no file. Empty if its brackets do not match.
Terms parse_terms(const std::string& text);

/// Whether `right` starts exactly where `left` ends.
inline bool touch(const Span& left, const Span& right) {
  return left.end_line == right.line && left.end_column == right.column;
}

/// From the start of `first` to the end of `last`.
inline Span covering(const Span& first, const Span& last) {
  return {first.source, first.line, first.column, last.end_line, last.end_column};
}

/// The place just after `span`.
inline Span end_of(const Span& span) {
  return {span.source, span.end_line, span.end_column, span.end_line, span.end_column};
}

}  // namespace logos::frontend
