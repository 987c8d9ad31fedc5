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

std::optional<ToolCall> parse_call(std::string_view text, int64_t index) try {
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
    std::optional<ToolCall> call = parse_call(held_.substr(inside, closing - inside), count_);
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
