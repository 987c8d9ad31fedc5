#include "runtime/system/json.h"

#include <fmt/format.h>

#include "runtime/system/files.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

/// The largest tokenizers take about 35 MB, and settings far less.
constexpr size_t kMostJsonBytes = size_t{1} << 28U;
constexpr size_t kMostSettingsBytes = size_t{1} << 26U;

/// The JSON library copies, compares and prints values by recursion, which must fit the stack.
constexpr int kMostSettingsDepth = 100;

std::string read_json_text(const std::filesystem::path& path, size_t most_bytes) {
  std::string text = text_in_file(read_file(path, most_bytes), path);
  refuse_placeholder(path, text);
  return text;
}

std::string_view bare_number_at(std::string_view text) {
  for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
    if (text.starts_with(word)) return word;
  }
  return {};
}

}  // namespace

Json parse_json_object(std::string_view text, const std::filesystem::path& path) {
  try {
    Json json = Json::parse(text);
    if (!json.is_object()) throw file_error(path, "does not hold a JSON object");
    return json;
  } catch (const Json::exception& fault) {
    throw file_error(path, "holds bad JSON: " + std::string(reason_of(fault)));
  }
}

Json read_json_object(const std::filesystem::path& path) {
  return parse_json_object(read_json_text(path, kMostJsonBytes), path);
}

Json read_settings(const std::filesystem::path& path) {
  const std::string text = read_json_text(path, kMostSettingsBytes);
  std::string strict;
  bool is_in_string = false;
  int depth = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view number = is_in_string ? "" : bare_number_at(rest);
    const std::string_view unit = number.empty() ? rest.substr(0, rest[0] == '\\' ? 2 : 1) : number;
    is_in_string ^= unit == "\"";
    if (!is_in_string && (unit == "]" || unit == "}")) --depth;
    if (!is_in_string && (unit == "[" || unit == "{") && ++depth > kMostSettingsDepth) {
      throw file_error(
          path, fmt::format("has lists or objects nested more than {} deep", kMostSettingsDepth));
    }
    strict += number.empty() ? std::string(unit) : Json{{kNotFinite, number}}.dump();
    rest.remove_prefix(unit.size());
  }
  return parse_json_object(strict, path);
}

const Json& member(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string_view reason_of(const Json::exception& fault) {
  const std::string_view message = fault.what();
  return message.substr(message.find("] ") + 2);
}

}  // namespace logos
