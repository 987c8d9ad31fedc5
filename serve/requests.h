// The bodies of the API's requests, as data. Nothing here depends on the model.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/formats/generation_config.h"
#include "runtime/text/chat.h"
#include "serve/tool_calls.h"

namespace logos::serve {

using Tokens = std::vector<int64_t>;
using Prompt = std::variant<std::string, Tokens>;

/// What both kinds of completion ask for.
struct Settings {
  SamplingOptions sampling{};
  std::optional<uint64_t> seed{};
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::map<int64_t, double> logit_bias{};

  int64_t choices = 1;                  ///< For each prompt.
  std::optional<int64_t> max_tokens{};  ///< Without it, a text may fill the context.
  std::vector<std::string> stops{};
  bool ignores_end = false;

  std::optional<int64_t> alternatives{};  ///< Set if log probabilities are wanted.
  bool echoes = false;
  bool streams = false;
  bool streams_usage = false;
  int64_t most_tool_calls = 0;  ///< At 0, a reply is not searched for them.
  std::shared_ptr<const StringParameters> string_parameters{};  ///< Of the tools.
};

struct ChatRequest {
  Settings settings;
  Conversation conversation;  ///< In the form that chat templates take.
};

struct CompletionRequest {
  Settings settings;
  std::vector<Prompt> prompts;
};

struct EmbeddingRequest {
  std::vector<Prompt> inputs;
  bool is_base64 = false;
  std::optional<int64_t> dimensions{};
};

/// Each throws a Refusal, and nothing else, for a body that is wrong or cannot be honoured.
ChatRequest parse_chat_request(std::string_view body);
CompletionRequest parse_completion_request(std::string_view body);
EmbeddingRequest parse_embedding_request(std::string_view body);

/// Each throws a Refusal for a prompt that cannot fit a context of `most` tokens.
void check_text_bytes(int64_t bytes, int64_t most, const std::string& parameter);
void check_token_count(int64_t count, int64_t most, const std::string& parameter);

}  // namespace logos::serve
