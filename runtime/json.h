// Reading JSON files. Only the runtime's own sources include this: the library is slow to compile.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace logos {

using Json = nlohmann::json;

/// `text`, which came from `path`, must hold an object. A byte order mark is skipped.
Json parse_json_object(std::string_view text, const std::filesystem::path& path);

Json read_json_object(const std::filesystem::path& path);

/// The member `key`, or null if there is none or `object` is no object.
const Json& member(const Json& object, std::string_view key);

/// The library's message, without its internal code.
std::string_view reason_of(const Json::exception& fault);

}  // namespace logos
