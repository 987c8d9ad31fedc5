#include "driver/reports/wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/diagnostic.h"

namespace logos {
namespace {

/// Each unit is 1,000 times the one before.
std::string three_digits(double amount, const std::array<const char*, 4>& units) {
  size_t unit = 0;
  for (; amount >= 999.5 && unit + 1 < units.size(); ++unit) amount /= 1000;
  const int decimals = amount < 9.995 ? 2 : amount < 99.95 ? 1 : 0;
  return fmt::format("{:.{}f} {}", amount, decimals, units.at(unit));
}

}  // namespace

std::string counted(int64_t count, std::string_view noun) {
  const char* plural = noun.ends_with("ch") || noun.ends_with('s') ? "es" : "s";
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : plural);
}

std::string spell_bytes(int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  return three_digits(static_cast<double>(bytes) / 1000, {"kB", "MB", "GB", "TB"});
}

std::string spell_seconds(double seconds) {
  return three_digits(seconds * 1e9, {"ns", "us", "ms", "s"});
}

std::string spell_table(const TextTable& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t col = 0; col < row.size(); ++col) {
      const size_t letters = std::ranges::count_if(row[col], starts_code_point);
      widths[col] = std::max(widths[col], letters);
    }
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t col = 0; col < row.size(); ++col) {
      line += alignment[col] == '<' ? fmt::format("{:<{}}  ", row[col], widths[col])
                                    : fmt::format("{:>{}}  ", row[col], widths[col]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string spell_speed(int64_t tokens, double seconds) {
  return fmt::format("{} in {:.2f} s ({:.1f} a second)", counted(tokens, "token"), seconds,
                     static_cast<double>(tokens) / seconds);
}

}  // namespace logos
