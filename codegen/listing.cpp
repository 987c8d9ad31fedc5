#include "codegen/listing.h"

#include <fmt/ranges.h>

namespace logos {
namespace {

/// Escapes whatever could end a comment, carry it on to the next line (a backslash, or the trigraph
/// for one) or upset a tool that takes only ASCII or only valid UTF-8.
std::string comment_text(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    const bool is_plain =
        c >= ' ' && c <= '~' && c != '\\' && !(c == '?' && escaped.ends_with('?'));
    escaped += is_plain ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  }
  return escaped;
}

}  // namespace

std::vector<std::string> heading_of(const tile::Kernel& kernel) {
  std::vector<std::string> lines = kernel.sentences;
  if (!kernel.classes.empty()) {
    lines.push_back(fmt::format("Classes: {}", fmt::join(kernel.classes, ", ")));
  }
  return lines;
}

std::string comments(std::string_view marker, const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) text += fmt::format("{} {}\n", marker, comment_text(line));
  return text;
}

}  // namespace logos
