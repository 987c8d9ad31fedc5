#include "ir/diagnostic.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/unicode.h"

namespace logos {
namespace {

constexpr std::string_view kErrorLabel = "error: ";

bool has_line(const Span& span, int line) {
  return span.source && line >= 1 && line <= std::ssize(span.source->lines);
}

/// A character as it is quoted: nothing that a terminal would obey, nor one of uncertain width.
std::string for_terminal(char32_t code_point) {
  if (code_point == '\t') return "    ";
  std::string text;
  unicode::append(text, unicode::is_control(code_point) ? unicode::kReplacement : code_point);
  return text;
}

/// The span's first line, with carets beneath the marked part. Of a long line, only the part there.
std::string quote(const Span& span) {
  constexpr int kMostShown = 200;
  constexpr int kShownBefore = 60;
  if (!has_line(span, span.line)) return "";
  const std::string& line = span.source->lines[span.line - 1];
  const int64_t length = unicode::length(line);
  int column = length > kMostShown ? std::max(1, span.column - kShownBefore) : 1;
  std::string text = column > 1 ? "..." : "";
  std::string marks(text.size(), ' ');
  for (auto rest = unicode::slice(line, column - 1, kMostShown); !rest.empty(); ++column) {
    const auto [code_point, bytes] = unicode::first_character(rest);
    rest.remove_prefix(bytes);
    const std::string shown = for_terminal(code_point);
    const int64_t cells =
        unicode::is_control(code_point) ? unicode::length(shown) : unicode::width(code_point);
    text += shown;
    if (column < span.column) {
      marks.append(cells, ' ');
    } else if (span.end_line > span.line || column < span.end_column) {
      marks.append(cells, '^');
    }
  }
  if (column <= length) text += "...";
  if (!marks.ends_with('^')) marks += '^';
  return fmt::format("{:>5} | {}\n      | {}\n", span.line, text, marks);
}

std::string prefix(const Span& span) { return span.source ? location_of(span) + ": " : ""; }

std::string render_all(const std::vector<Diagnostic>& diagnostics) {
  std::string text;
  for (const Diagnostic& diagnostic : diagnostics) {
    text += (text.empty() ? "" : "\n\n") + render(diagnostic);
  }
  return text;
}

}  // namespace

std::string sentence_at(const Span& span) {
  std::string text;
  const int last = std::max(span.line, span.end_line);
  for (int number = span.line; number <= last && has_line(span, number); ++number) {
    const std::string& line = span.source->lines[number - 1];
    const size_t begin = line.find_first_not_of(" \t");
    if (begin == std::string::npos) continue;
    if (!text.empty()) text += ' ';
    text += line.substr(begin, line.find_last_not_of(" \t") + 1 - begin);
  }
  return text;
}

std::string text_at(const Span& span) {
  std::string text;
  for (int number = span.line; number <= span.end_line && has_line(span, number); ++number) {
    const std::string& line = span.source->lines[number - 1];
    const int first = number == span.line ? span.column - 1 : 0;
    const int64_t last = number == span.end_line ? span.end_column - 1 : unicode::length(line);
    std::string_view piece = unicode::slice(line, first, last - first);
    if (number != span.line) {
      piece.remove_prefix(std::min(piece.find_first_not_of(" \t"), piece.size()));
      text += ' ';
    }
    text += piece;
  }
  return text;
}

std::string text_with(const Span& whole, const Span& part, std::string_view words) {
  return fmt::format(
      "{}{}{}", text_at({whole.source, whole.line, whole.column, part.line, part.column}), words,
      text_at({whole.source, part.end_line, part.end_column, whole.end_line, whole.end_column}));
}

std::string location_of(const Span& span) {
  return span.source ? fmt::format("{}:{}:{}", span.source->path, span.line, span.column) : "";
}

std::string render(const Diagnostic& diagnostic) {
  const char* severity = diagnostic.code.starts_with('W') ? "warning" : "error";
  std::string text = fmt::format("{}{}[{}]: {}\n{}", prefix(diagnostic.span), severity,
                                 diagnostic.code, diagnostic.headline, quote(diagnostic.span));
  for (const Note& note : diagnostic.notes) {
    text += fmt::format("{}note: {}\n{}", prefix(note.span), note.text, quote(note.span));
  }
  if (!diagnostic.help.empty()) text += fmt::format("help: {}\n", diagnostic.help);
  for (const std::string& offer : diagnostic.offers) text += fmt::format("try: {}\n", offer);
  text.pop_back();
  return text;
}

Error::Error(const std::string& message) : std::runtime_error(std::string(kErrorLabel) + message) {}

Error::Error(Diagnostic diagnostic) : Error(std::vector{std::move(diagnostic)}) {}

Error::Error(std::vector<Diagnostic> diagnostics)
    : std::runtime_error(render_all(diagnostics)), diagnostics_(std::move(diagnostics)) {}

std::string Error::message() const {
  return diagnostics_.empty() ? what() + kErrorLabel.size() : diagnostics_.front().headline;
}

}  // namespace logos
