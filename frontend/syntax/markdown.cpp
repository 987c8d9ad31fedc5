#include "frontend/syntax/markdown.h"

#include <optional>

#include "frontend/faults.h"

namespace logos::frontend {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kSpaces = " \t\xC2\xA0";  // With the two bytes of a no-break space.

std::string_view without_indent(std::string_view line) {
  return line.substr(std::min(line.find_first_not_of(kSpaces), line.size()));
}

/// The title of a `##` heading. Markdown lets a heading be indented by up to three spaces.
std::optional<std::string_view> heading_of(std::string_view line) {
  const size_t marks = line.find_first_not_of(' ');
  if (marks > 3) return std::nullopt;
  line.remove_prefix(marks);
  if (!line.starts_with("##") || line.starts_with("###")) return std::nullopt;
  return without_indent(line.substr(2));
}

/// "To the reader" and "Use cases" are prose, since code has a colon or a quotation mark.
std::optional<Section::Kind> kind_of(std::string_view title) {
  const std::string word = lowercase(title.substr(0, title.find_first_of(" \t\xC2:.#")));
  const std::string_view rest = without_indent(title.substr(word.size()));
  const bool stands_alone =
      rest.find_first_not_of(":. \t") == std::string_view::npos || rest.starts_with('#');
  if (word == "main" && stands_alone) return Section::Kind::Main;
  if (word == "to" && rest.find(':') != std::string_view::npos) return Section::Kind::Function;
  if (word == "use" && (rest.starts_with('"') || rest.starts_with("“"))) return Section::Kind::Use;
  return std::nullopt;
}

}  // namespace

std::shared_ptr<const Source> split_into_lines(std::string_view text, const std::string& path) {
  Source source{path, {}};
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    source.lines.emplace_back(text.substr(0, end));
    text.remove_prefix(end);
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return std::make_shared<const Source>(std::move(source));
}

std::vector<Section> code_sections(const Source& source) {
  std::vector<Section> sections;
  bool in_code = false;
  bool in_fenced_prose = false;
  int number = 0;
  for (const std::string& line : source.lines) {
    ++number;
    const bool is_fence = without_indent(line).starts_with("```");
    if (is_fence && !in_code) in_fenced_prose = !in_fenced_prose;
    if (in_fenced_prose) continue;
    if (const auto title = heading_of(line)) {
      const auto kind = kind_of(*title);
      in_code = kind && kind != Section::Kind::Use;
      if (!kind) continue;
      std::string code = kind == Section::Kind::Main ? "" : line;
      if (!code.empty()) code.replace(code.find("##"), 2, "  ");
      sections.push_back({*kind, number, std::move(code)});
    } else if (in_code) {
      sections.back().code += '\n';
      if (!is_fence) sections.back().code += line;
    }
  }
  return sections;
}

}  // namespace logos::frontend
