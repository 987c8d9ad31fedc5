#include "frontend/syntax/markdown.h"

#include <algorithm>
#include <cctype>

#include "frontend/faults.h"
#include "ir/unicode.h"

namespace logos::frontend {
namespace {

constexpr std::string_view kByteOrderMark = "\uFEFF";
constexpr size_t kNowhere = std::string_view::npos;

/// Of a fence or a rule; and the most that a heading may be indented by.
constexpr size_t kMarks = 3;

// These take a line that has been made plain.

std::string_view without_indent(std::string_view line) {
  return line.substr(std::min(line.find_first_not_of(" \t"), line.size()));
}

/// The title of a `##` heading.
std::optional<std::string_view> heading_of(std::string_view line) {
  const size_t indent = line.find_first_not_of(' ');
  if (indent > kMarks) return std::nullopt;
  line.remove_prefix(indent);
  if (!line.starts_with("##") || line.starts_with("###")) return std::nullopt;
  return without_indent(line.substr(2));
}

/// The run of backquotes or tildes that makes the line a code fence, or nothing.
std::string_view fence_of(std::string_view line) {
  line = without_indent(line);
  if (!line.starts_with("```") && !line.starts_with("~~~")) return {};
  const std::string_view marks = line.substr(0, line.find_first_not_of(line[0]));
  return line.find('`', marks.size()) == kNowhere ? marks : "";
}

bool is_rule(std::string_view line) {
  return line.find_first_not_of("-*_ \t") == kNowhere &&
         std::ranges::count_if(line, [](uint8_t mark) { return mark > ' '; }) >= int64_t{kMarks};
}

/// "To the reader" and "Use cases" are prose, since code has a colon, a bar or a quotation mark.
std::optional<Section::Kind> kind_of(std::string_view title) {
  const std::string word = lowercase(title.substr(0, title.find_first_of(" \t:.#")));
  const std::string_view rest = without_indent(title.substr(word.size()));
  const bool stands_alone = rest.find_first_not_of(":. \t") == kNowhere || rest.starts_with('#');
  if (word == "main" && stands_alone) return Section::Kind::Main;
  if (word == "to" && rest.find_first_of(":|") != kNowhere) return Section::Kind::Function;
  if (word == "use" && starts_with_quotation_mark(rest)) return Section::Kind::Use;
  return std::nullopt;
}

/// The line that closes the fence at `opening`; or `opening`, if it is no fence or is never closed.
size_t end_of_fence(const std::vector<std::string>& lines, size_t opening) {
  const std::string_view fence = fence_of(lines[opening]);
  for (size_t index = opening + 1; !fence.empty() && index < lines.size(); ++index) {
    if (fence_of(lines[index]).starts_with(fence)) return index;
  }
  return opening;
}

}  // namespace

bool starts_with_quotation_mark(std::string_view text) {
  return text.starts_with('"') || text.starts_with("“") || text.starts_with("”") ||
         text.starts_with("„");
}

std::shared_ptr<const Source> split_into_lines(std::string_view text, const std::string& path) {
  Source source{path, {}};
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    source.lines.push_back(unicode::repaired(text.substr(0, end)));
    text.remove_prefix(end);
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return std::make_shared<const Source>(std::move(source));
}

Span whole_line(const std::shared_ptr<const Source>& source, int line) {
  return {source, line, 1, line, static_cast<int>(unicode::length(source->lines[line - 1])) + 1};
}

std::vector<Section> code_sections(const Source& source) {
  std::vector<std::string> lines;
  lines.reserve(source.lines.size());
  for (const std::string& line : source.lines) lines.push_back(unicode::plain(line));

  std::vector<Section> sections;
  bool in_code = false;
  for (size_t index = 0; index < lines.size(); ++index) {
    const std::string& line = lines[index];
    if (const auto title = heading_of(line)) {
      const auto kind = kind_of(*title);
      in_code = kind && kind != Section::Kind::Use;
      if (!kind) continue;
      std::string code = kind == Section::Kind::Main ? "" : source.lines[index];
      if (!code.empty()) code.replace(code.find("##"), 2, "  ");
      sections.push_back({*kind, static_cast<int>(index) + 1, std::move(code)});
    } else if (in_code) {
      sections.back().code += '\n';
      if (fence_of(line).empty() && !is_rule(line)) sections.back().code += source.lines[index];
    } else {
      index = end_of_fence(lines, index);
    }
  }
  return sections;
}

std::optional<Span> misspelled_main(const std::shared_ptr<const Source>& source) {
  for (int line = 1; line <= std::ssize(source->lines); ++line) {
    std::string letters = lowercase(source->lines[line - 1]);
    std::erase_if(letters, [](uint8_t byte) { return std::isalnum(byte) == 0; });
    if (letters == "main") return whole_line(source, line);
  }
  return std::nullopt;
}

}  // namespace logos::frontend
