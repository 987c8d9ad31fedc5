#include "cli/terminal.h"

#include <fmt/color.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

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

using enum fmt::terminal_color;

bool has_colour() { return is_on_a_terminal() && variable("NO_COLOR").empty(); }

std::string painted(std::string_view text, fmt::terminal_color colour) {
  if (!has_colour()) return std::string(text);
  return fmt::format(fmt::fg(colour) | fmt::emphasis::bold, "{}", text);
}

std::string labelled(std::string_view label, fmt::terminal_color colour, std::string_view text) {
  return fmt::format("{}: {}", painted(label, colour), text);
}

std::string place_of(const Span& span) { return span.source ? location_of(span) + ": " : ""; }

/// The lines that `render` puts under a heading: the source, and the carets, here in colour.
std::string quotation(const Span& span, fmt::terminal_color colour) {
  const size_t heading = place_of(span).size() + render({}).size();
  const std::string lines = render({.code = "", .span = span, .headline = ""}).substr(heading);
  if (lines.empty()) return "";
  const size_t marks = lines.find_last_not_of(" ^") + 2;
  return lines.substr(0, marks) + painted(lines.substr(marks), colour);
}

/// The text of `render`, with each label and its carets in a colour.
std::string shown(const Diagnostic& diagnostic) {
  if (!has_colour()) return render(diagnostic);
  const auto part = [](const Span& span, std::string_view label, fmt::terminal_color colour,
                       std::string_view text) {
    return place_of(span) + labelled(label, colour, text) + quotation(span, colour);
  };
  const bool is_warning = diagnostic.code.starts_with('W');
  std::string text = part(diagnostic.span,
                          fmt::format("{}[{}]", is_warning ? "warning" : "error", diagnostic.code),
                          is_warning ? yellow : red, diagnostic.headline);
  for (const Note& each : diagnostic.notes) text += '\n' + part(each.span, "note", cyan, each.text);
  if (!diagnostic.help.empty()) text += '\n' + labelled("help", green, diagnostic.help);
  for (const std::string& offer : diagnostic.offers) text += "\ntry: " + offer;
  return text;
}

void say(std::string_view text) {
  erase_bar();
  fmt::print(stderr, "{}\n", text);
}

}  // namespace

void print(std::string_view text) {
  if (ranks().index != 0) return;
  erase_bar();
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0) throw Error("standard output cannot be written");
}

void remark(std::string_view text) {
  if (ranks().index == 0) say(text);
}

void note(std::string_view text) { remark(labelled("note", cyan, text)); }

void warn(const Diagnostic& warning) { remark(shown(warning)); }

void complain(const Error& error) {
  if (error.diagnostics().empty()) return complain(error.message());
  std::string text;
  for (const Diagnostic& fault : error.diagnostics()) {
    text += (text.empty() ? "" : "\n\n") + shown(fault);
  }
  say(text);
}

void complain(std::string_view message, std::string_view help) {
  say(labelled("error", red, message) + (help.empty() ? "" : '\n' + labelled("help", green, help)));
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
