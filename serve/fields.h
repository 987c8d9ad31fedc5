// Reads a request's JSON. Every fault is a Refusal that names the parameter.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serve/refusal.h"

namespace logos::serve {

using Json = nlohmann::ordered_json;

/// Within the limits of limits.h. `what` names the text in a refusal.
Json parse_json(std::string_view text, const std::string& what);

/// On one line, with U+FFFD for any bytes that are not UTF-8.
std::string dump(const Json& json);

/// A value, and its path in the request, such as `messages[0].role`.
struct Field {
  const Json& value;
  std::string name;

  Refusal fault(const std::string& text) const { return bad_parameter(name, text); }
  Refusal unsupported(const std::string& text) const {
    return bad_parameter(name, text, "unsupported_value");
  }

  bool flag() const;
  const std::string& text() const;
  double number(double least, double most) const;
  int64_t integer(int64_t least, int64_t most) const;
  const Json& object() const;
  std::vector<Field> items() const;
};

/// An object's members. A null is the same as a member that is missing.
class Fields {
 public:
  explicit Fields(const Field& field) : object_(field.object()), name_(field.name) {}

  std::optional<Field> find(std::string_view key);
  Field require(std::string_view key);

  bool flag(std::string_view key, bool otherwise = false);
  std::optional<double> number(std::string_view key, double least, double most);
  std::optional<int64_t> integer(std::string_view key, int64_t least, int64_t most);

  /// For a feature that the server lacks: only the values that ask for nothing pass. They are
  /// given as a JSON list.
  void allow_only(std::string_view key, std::string_view values);

  /// Refuses any member that has not been asked for.
  void finish() const;

 private:
  std::string name_of(std::string_view key) const;

  const Json& object_;
  std::string name_;
  std::vector<std::string_view> known_;
};

}  // namespace logos::serve
