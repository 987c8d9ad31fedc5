// Finds the tool calls in a reply, which the model spells in one of two ways:
//   <tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>
//   <tool_call><function=add><parameter=a>1</parameter></function></tool_call>
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace logos::serve {

struct ToolCall {
  int64_t index = 0;  ///< Among the reply's calls.
  std::string name;
  std::string arguments;  ///< A JSON object.
};

/// For each function, the parameters whose schema allows a string. A `<parameter>` tag does not
/// quote strings, so only this tells the string "1" from the number.
using StringParameters = std::map<std::string, std::set<std::string>, std::less<>>;

/// Takes a reply a piece at a time, and gives the same content and calls however it is cut. A call
/// that does not parse, or is never closed, stays content. The spaces around a call are dropped.
class ToolCallReader {
 public:
  ToolCallReader(int64_t most_calls, std::shared_ptr<const StringParameters> strings)
      : most_calls_(most_calls), strings_(std::move(strings)) {}

  /// Gives the content that is now certain, and appends any finished calls to `calls`.
  std::string push(std::string_view text, std::vector<ToolCall>& calls);

  /// The content that was held back.
  std::string finish();

  int64_t count() const { return count_; }

  /// The reply ends with the last call that is allowed.
  bool is_full() const { return count_ == most_calls_; }

 private:
  int64_t most_calls_;
  std::shared_ptr<const StringParameters> strings_;
  int64_t count_ = 0;
  std::string held_;
  bool follows_call_ = false;
};

}  // namespace logos::serve
