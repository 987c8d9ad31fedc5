#include "serve/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "serve/limits.h"

namespace logos::serve {
namespace {

bool is_integer_over_64_bits(std::string_view number) {
  const auto overflows = [&](auto value) {
    const auto [end, fault] = std::from_chars(number.begin(), number.end(), value);
    return end == number.end() && fault == std::errc::result_out_of_range;
  };
  return number.starts_with('-') ? overflows(int64_t{}) : overflows(uint64_t{});
}

/// This comes before parsing, because copying or printing a value recurses as deep as it is nested,
/// and because the library rounds an integer that is too large to a float.
void check_limits(std::string_view text, const std::string& what) {
  const auto limit = [&](int64_t count, int64_t most, const char* things) {
    if (count <= most) return;
    throw Refusal(Status::BadRequest, fmt::format("{} has more than {} {}", what, most, things));
  };
  std::vector<int64_t> keys;  // Of each open object or list.
  int64_t values = 0;
  bool is_in_string = false;
  size_t string_start = 0;
  std::string_view last_string;
  std::string_view parameter;  // The outermost object's current key.
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') {
      is_in_string = !is_in_string;
      if (is_in_string) {
        string_start = at + 1;
      } else {
        last_string = text.substr(string_start, at - string_start);
      }
    } else if (is_in_string) {
      if (letter == '\\') ++at;
    } else if (letter == '[' || letter == '{') {
      keys.push_back(0);
      limit(std::ssize(keys), kMostJsonDepth, "levels of nesting");
      limit(++values, kMostJsonValues, "values");
    } else if (letter == ',') {
      limit(++values, kMostJsonValues, "values");
    } else if (letter == '-' || (letter >= '0' && letter <= '9')) {
      const std::string_view number =
          text.substr(at, text.find_first_not_of("0123456789+-.eE", at) - at);
      if (is_integer_over_64_bits(number)) {
        const std::string fault = "has an integer of more than 64 bits";
        if (!parameter.empty()) throw bad_parameter(std::string(parameter), fault);
        throw Refusal(Status::BadRequest, fmt::format("{} {}", what, fault));
      }
      at += number.size() - 1;
    } else if (!keys.empty()) {
      if (letter == ':' && keys.size() == 1) parameter = last_string;
      if (letter == ':') limit(++keys.back(), kMostJsonKeys, "keys in one object");
      if (letter == ']' || letter == '}') keys.pop_back();
    }
  }
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

Json parse_json(std::string_view text, const std::string& what) {
  check_limits(text, what);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& fault) {
    throw Refusal(Status::BadRequest,
                  fmt::format("{} is not valid JSON in UTF-8, at byte {}", what, fault.byte));
  } catch (const Json::out_of_range&) {
    throw Refusal(Status::BadRequest, what + " has a number that is too large");
  }
}

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Refusal::json() const {
  const char* type = status_ >= Status::ServerError       ? "server_error"
                     : status_ == Status::TooManyRequests ? "rate_limit_error"
                                                          : "invalid_request_error";
  return dump({{"error",
                {{"message", what()},
                 {"type", type},
                 {"param", text_or_null(parameter_)},
                 {"code", text_or_null(code_)}}}});
}

bool Field::flag() const {
  if (!value.is_boolean()) throw fault("must be true or false");
  return value.get<bool>();
}

const std::string& Field::text() const {
  if (!value.is_string()) throw fault("must be a string");
  return value.get_ref<const std::string&>();
}

double Field::number(double least, double most) const {
  const double given = value.is_number() ? value.get<double>() : NAN;
  if (given >= least && given <= most) return given;
  throw fault(fmt::format("must be a number from {} to {}", least, most));
}

int64_t Field::integer(int64_t least, int64_t most) const {
  // Some clients write every number with a decimal point.
  const double real = value.is_number_float() ? value.get<double>() : NAN;
  const bool is_whole =
      value.is_number_unsigned()
          ? value.get<uint64_t>() <= INT64_MAX
          : value.is_number_integer() || (std::abs(real) <= 0x1p53 && real == std::trunc(real));
  if (is_whole && value.get<int64_t>() >= least && value.get<int64_t>() <= most) {
    return value.get<int64_t>();
  }
  throw fault(fmt::format("must be an integer from {} to {}", least, most));
}

const Json& Field::object() const {
  if (value.is_object()) return value;
  if (name.empty()) throw Refusal(Status::BadRequest, "the body must be a JSON object");
  throw fault("must be an object");
}

std::vector<Field> Field::items() const {
  if (!value.is_array()) throw fault("must be a list");
  std::vector<Field> all;
  for (const Json& item : value) all.push_back({item, fmt::format("{}[{}]", name, all.size())});
  return all;
}

std::string Fields::name_of(std::string_view key) const {
  return name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key);
}

std::optional<Field> Fields::find(std::string_view key) {
  known_.push_back(key);
  const auto found = object_.find(key);
  if (found == object_.end() || found->is_null()) return std::nullopt;
  return Field{*found, name_of(key)};
}

Field Fields::require(std::string_view key) {
  if (const std::optional<Field> field = find(key)) return *field;
  throw bad_parameter(name_of(key), "is required", "missing_required_parameter");
}

bool Fields::flag(std::string_view key, bool otherwise) {
  const std::optional<Field> field = find(key);
  return field ? field->flag() : otherwise;
}

std::optional<double> Fields::number(std::string_view key, double least, double most) {
  const std::optional<Field> field = find(key);
  return field ? std::optional(field->number(least, most)) : std::nullopt;
}

std::optional<int64_t> Fields::integer(std::string_view key, int64_t least, int64_t most) {
  const std::optional<Field> field = find(key);
  return field ? std::optional(field->integer(least, most)) : std::nullopt;
}

void Fields::allow_only(std::string_view key, std::string_view values) {
  const std::optional<Field> field = find(key);
  if (!field) return;
  std::string spelled;
  for (const Json& allowed : Json::parse(values)) {
    if (allowed == field->value) return;
    spelled += (spelled.empty() ? "" : " or ") + dump(allowed);
  }
  throw field->unsupported("is not supported, except as " + spelled);
}

void Fields::finish() const {
  for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
    if (value.is_null() || std::ranges::count(known_, key) != 0) continue;
    throw bad_parameter(name_of(key), "is not supported", "unsupported_parameter");
  }
}

}  // namespace logos::serve
