#include "lsp/completion.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "driver/compiler.h"
#include "frontend/faults.h"
#include "runtime/system/files.h"

namespace logos::lsp {
namespace {

namespace fs = std::filesystem;

bool is_letter(char byte) {
  const auto code = static_cast<unsigned char>(byte);
  return std::isalnum(code) != 0 || byte == '_' || code >= 0x80;
}

bool starts_word(std::string_view text, size_t at) { return at == 0 || !is_letter(text[at - 1]); }

/// How many bytes at the end of `line` begin the phrase's first words, or else one of those words:
/// "the row s" and "su" both lead to "the row sums of". Both texts are in lower case.
std::optional<size_t> typed_part(std::string_view line, std::string_view words) {
  size_t last_word = line.size();
  while (!starts_word(line, last_word)) --last_word;
  for (size_t at = line.size() - std::min(line.size(), words.size()); at <= last_word; ++at) {
    if (starts_word(line, at) && words.starts_with(line.substr(at))) return line.size() - at;
  }
  for (size_t at = 0; at < words.size(); ++at) {
    if (starts_word(words, at) && words.substr(at).starts_with(line.substr(last_word))) {
      return line.size() - last_word;
    }
  }
  return std::nullopt;
}

/// Words and names hold none of the marks that a snippet would need escaped.
std::string snippet_of(const Template& phrase) {
  std::string snippet = phrase.words[0];
  for (size_t hole = 0; hole < phrase.holes.size(); ++hole) {
    snippet += fmt::format("${{{}:{}}}{}", hole + 1, phrase.holes[hole], phrase.words[hole + 1]);
  }
  return snippet;
}

Edit use_of(const Document& document, const std::string& module) {
  const Position heading = document.range_of_line(first_code_line(document.source())).start;
  return {{heading, heading}, fmt::format("## Use \"{}\"\n\n", module)};
}

}  // namespace

Completer::Completer() : built_in_(built_in_templates(stdlib_folder())) {
  const std::set<fs::path> files(fs::directory_iterator(stdlib_folder()), {});
  for (const fs::path& file : files) {
    if (file.extension() != ".lg") continue;
    const Document module(uri_of(file), read_file(file));
    for (Template& phrase : templates_of(module.source(), stdlib_folder())) {
      if (phrase.module == module.path()) library_.push_back(std::move(phrase));
    }
  }
}

std::vector<Completion> Completer::complete(const Document& document, Position position,
                                            const DraftFinder& draft_of, bool as_snippets) const {
  if (position.line < 0 || position.line > std::ssize(document.source().lines)) return {};
  const std::string_view line = document.line_before(position);
  const std::optional<std::string> sentence =
      sentence_before(document.source(), position.line + 1, line.size());
  if (!sentence) return {};
  const std::string lower_line = frontend::lowercase(line);

  std::vector<Completion> completions;
  std::set<std::string> offered;
  const auto offer = [&](const Template& phrase, bool needs_use) {
    const auto length = typed_part(lower_line, frontend::lowercase(phrase.words[0]));
    if (!length || *length > sentence->size()) return;
    const bool is_first = *length == sentence->size();
    const bool fits = phrase.place == Template::Place::Anywhere ||
                      is_first == (phrase.place == Template::Place::SentenceStart);
    if (!fits || !offered.insert(phrase.form).second) return;

    const std::string typed(line.substr(line.size() - *length));
    const Position end{position.line, utf16_length(line)};
    const Range range{{end.line, end.character - utf16_length(typed)}, end};
    const std::string module = phrase.module.stem().string();
    completions.push_back({phrase.form,
                           module.empty() ? "built in" : module,
                           typed,
                           {range, as_snippets ? snippet_of(phrase) : phrase.words[0]}});
    if (needs_use) completions.back().use = use_of(document, module);
  };
  for (const Template& phrase : templates_of(document.source(), stdlib_folder(), draft_of)) {
    offer(phrase, false);
  }
  for (const Template& phrase : built_in_) offer(phrase, false);
  for (const Template& phrase : library_) offer(phrase, true);

  std::ranges::stable_sort(completions, std::ranges::greater{},
                           [](const Completion& each) { return each.typed.size(); });
  return completions;
}

}  // namespace logos::lsp
