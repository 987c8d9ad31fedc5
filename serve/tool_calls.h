// Finds the tool calls in a reply, which the model spells as
//   <tool_call>{"name": "add", "arguments": {"a": 1}}</tool_call>
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace logos::serve {

struct ToolCall {
  int64_t index = 0;  ///< Among the reply's calls.
  std::string name;
  std::string arguments;  ///< A JSON object.
};

/// Takes a reply a piece at a time, and gives the same content and calls however it is cut. A call
/// that does not parse, or is never closed, stays content. The spaces around a call are dropped.
class ToolCallReader {
 public:
  explicit ToolCallReader(int64_t most_calls) : most_calls_(most_calls) {}

  /// Gives the content that is now certain, and appends any finished calls to `calls`.
  std::string push(std::string_view text, std::vector<ToolCall>& calls);

  /// The content that was held back.
  std::string finish();

  int64_t count() const { return count_; }

  /// The reply ends with the last call that is allowed.
  bool is_full() const { return count_ == most_calls_; }

 private:
  int64_t most_calls_;
  int64_t count_ = 0;
  std::string held_;
  bool follows_call_ = false;
};

}  // namespace logos::serve
