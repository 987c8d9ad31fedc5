// Reads JSON files. The JSON library is slow to compile, so only source files should include this.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string_view>

namespace logos {

using Json = nlohmann::json;

/// `text`, which came from `path`, must hold an object.
Json parse_json_object(std::string_view text, const std::filesystem::path& path);

Json read_json_object(const std::filesystem::path& path);

/// The key of the object that stands for a number such as Infinity, whose name is its value.
inline constexpr std::string_view kNotFinite = "__float__";

/// As `read_json_object`, for settings that Python wrote. Its bare Infinity and NaN are not JSON,
/// and become the objects that transformers now writes in their place.
Json read_settings(const std::filesystem::path& path);

/// The member `key`, or null if there is none or `object` is no object.
const Json& member(const Json& object, std::string_view key);

/// The library's message, without its internal code.
std::string_view reason_of(const Json::exception& fault);

}  // namespace logos
