#include "runtime/json.h"

#include "runtime/files.h"

namespace logos {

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
  const std::string text = read_file(path);
  refuse_lfs_pointer(path, text);
  return parse_json_object(text, path);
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
