#include "cli/terminal.h"

#include <fmt/color.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

#include "ir/diagnostic.h"
#include "runtime/ranks.h"

namespace logos::cli {
namespace {

constexpr int64_t kBarWidth = 30;
constexpr std::string_view kEraseLine = "\r\x1b[K";

bool is_bar_showing = false;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_on_a_terminal() { return isatty(STDERR_FILENO) != 0 && variable("TERM") != "dumb"; }

void erase_bar() {
  if (is_bar_showing) fmt::print(stderr, "{}", kEraseLine);
  is_bar_showing = false;
}

std::string painted(const std::string& line, size_t begin, size_t end, fmt::terminal_color colour) {
  const fmt::text_style style = fmt::fg(colour) | fmt::emphasis::bold;
  return line.substr(0, begin) + fmt::format(style, "{}", line.substr(begin, end - begin)) +
         line.substr(end);
}

/// A label begins its line or follows a place. Its colour lasts for the carets beneath.
std::string coloured(std::string_view text) {
  using enum fmt::terminal_color;
  constexpr std::array kLabels{std::pair{"error", red}, std::pair{"warning", yellow},
                               std::pair{"note", cyan}, std::pair{"help", green}};
  fmt::terminal_color colour = red;
  const auto paint = [&](const std::string& line) {
    if (line.starts_with("      | ")) return painted(line, 8, line.size(), colour);
    const size_t first_word = line.find_first_not_of(" 0123456789");
    if (first_word == std::string::npos || line[first_word] == '|') return line;
    const size_t place_end = line.find(": ");
    for (const size_t begin : {size_t{0}, place_end == std::string::npos ? 0 : place_end + 2}) {
      const std::string word = line.substr(begin, line.find_first_of("[:", begin) - begin);
      for (const auto& [label, its_colour] : kLabels) {
        if (word != label) continue;
        colour = its_colour;
        return painted(line, begin, std::min(line.find(':', begin), line.size()), colour);
      }
    }
    return line;
  };
  std::string result;
  std::istringstream lines{std::string(text) + '\n'};
  for (std::string line; std::getline(lines, line);) result += paint(line) + '\n';
  result.pop_back();
  return result;
}

}  // namespace

void print(std::string_view text) {
  if (ranks().index != 0) return;
  erase_bar();
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0) throw Error("standard output cannot be written");
}

void remark(std::string_view text) {
  if (ranks().index == 0) complain(text);
}

void complain(std::string_view text) {
  erase_bar();
  const bool has_colour = is_on_a_terminal() && variable("NO_COLOR").empty();
  fmt::print(stderr, "{}\n", has_colour ? coloured(text) : std::string(text));
}

Progress progress_bar(const char* label, int64_t least_total) {
  if (!is_on_a_terminal() || ranks().index != 0) return nullptr;
  return [=](int64_t done, int64_t total) {
    if (total < least_total) return;
    if (done == total) return erase_bar();
    const std::string filled(done * kBarWidth / total, '#');
    fmt::print(stderr, "{}{} [{:<{}}] {:>2}%", kEraseLine, label, filled, kBarWidth,
               done * 100 / total);
    is_bar_showing = true;
  };
}

}  // namespace logos::cli
