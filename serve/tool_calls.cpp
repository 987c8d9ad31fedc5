#include "serve/tool_calls.h"

#include <utility>

#include "runtime/text/stop_strings.h"
#include "serve/fields.h"

namespace logos::serve {
namespace {

constexpr std::string_view kOpening = "<tool_call>";
constexpr std::string_view kClosing = "</tool_call>";
constexpr std::string_view kSpaces = " \t\r\n";
constexpr size_t kNowhere = std::string::npos;

std::optional<ToolCall> parse_json_call(std::string_view text, int64_t index) try {
  const Json json = parse_json(text, "a call");
  Fields fields({json, ""});
  ToolCall call{index, fields.require("name").text(), "{}"};
  if (const auto given = fields.find("arguments")) {
    // Some models quote the arguments, as the API does.
    const Json arguments =
        given->value.is_string() ? parse_json(given->text(), "a call") : given->value;
    if (!arguments.is_object()) return std::nullopt;
    call.arguments = dump(arguments);
  }
  fields.finish();  // Arguments under another key would be lost.
  return call;
} catch (const Refusal&) {
  return std::nullopt;
}

/// If `text` starts with `opening` after any spaces, gives what lies between that and `closing`,
/// and removes all of it from `text`.
std::optional<std::string_view> take_between(std::string_view& text, std::string_view opening,
                                             std::string_view closing) {
  const size_t start = text.find_first_not_of(kSpaces);
  if (start == kNowhere || !text.substr(start).starts_with(opening)) return std::nullopt;
  const std::string_view rest = text.substr(start + opening.size());
  const size_t end = rest.find(closing);
  if (end == kNowhere) return std::nullopt;
  text = rest.substr(end + closing.size());
  return rest.substr(0, end);
}

/// Templates print lists and objects as JSON, but other values as Python does.
Json parse_value(std::string_view text) try {
  if (text == "True" || text == "False") return text == "True";
  return text == "None" ? Json() : parse_json(text, "a value");
} catch (const Refusal&) {
  return text;
}

std::optional<ToolCall> parse_tagged_call(std::string_view text, int64_t index,
                                          const StringParameters& strings) {
  const auto name = take_between(text, "<function=", ">");
  if (!name) return std::nullopt;
  const auto function = strings.find(*name);
  Json arguments = Json::object();
  while (const auto parameter = take_between(text, "<parameter=", "</parameter>")) {
    const size_t key_end = parameter->find('>');
    if (key_end == kNowhere) return std::nullopt;
    const std::string key(parameter->substr(0, key_end));
    if (arguments.contains(key)) return std::nullopt;  // One of the two values would be lost.
    // The tags stand on lines of their own. Any other spaces belong to the value.
    std::string_view value = parameter->substr(key_end + 1);
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    const bool is_string = function != strings.end() && function->second.contains(key);
    arguments[key] = is_string ? Json(value) : parse_value(value);
  }
  if (!take_between(text, "</function>", "") || text.find_first_not_of(kSpaces) != kNowhere) {
    return std::nullopt;
  }
  return ToolCall{index, std::string(*name), dump(arguments)};
}

}  // namespace

std::string ToolCallReader::push(std::string_view text, std::vector<ToolCall>& calls) {
  held_ += text;
  std::string content;
  const auto release = [&](size_t length) {
    content += held_.substr(0, length);
    held_.erase(0, length);
  };
  while (!is_full()) {
    if (follows_call_) {
      held_.erase(0, held_.find_first_not_of(kSpaces));
      follows_call_ = held_.empty();
    }
    const size_t opening = held_.find(kOpening);
    const size_t closing = held_.find(kClosing, opening);
    const size_t start =
        opening != kNowhere ? opening : held_.size() - unfinished_match(held_, kOpening);
    const size_t certain = std::string_view(held_).substr(0, start).find_last_not_of(kSpaces) + 1;
    if (closing == kNowhere) {
      release(certain);
      break;
    }
    const size_t inside = opening + kOpening.size();
    const size_t end = closing + kClosing.size();
    const std::string_view spelled = std::string_view(held_).substr(inside, closing - inside);
    std::optional<ToolCall> call = parse_json_call(spelled, count_);
    if (!call) call = parse_tagged_call(spelled, count_, *strings_);
    if (!call) {
      release(end);
      continue;
    }
    held_.erase(certain, end - certain);
    release(certain);
    calls.push_back(std::move(*call));
    ++count_;
    follows_call_ = true;
  }
  return content;
}

std::string ToolCallReader::finish() { return is_full() ? "" : std::exchange(held_, ""); }

}  // namespace logos::serve
