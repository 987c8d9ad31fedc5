// What the writers of JSON share. Only they include this: the library is slow to compile.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace logos::json_writing {

using Json = nlohmann::ordered_json;

/// A path need not be UTF-8.
inline std::string spell(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

template <class Items, class Convert>
Json list_of(const Items& items, const Convert& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

}  // namespace logos::json_writing
