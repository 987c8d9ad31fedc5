// Writes the JSON of the API's replies.
#pragma once

#include <span>

#include "serve/choice.h"

namespace logos::serve {

struct Usage {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t completion_tokens = 0;
};

/// For one completion or chat completion, whole or in chunks.
class ReplyWriter {
 public:
  ReplyWriter(Tokenizer tokenizer, std::string model, bool is_chat, const Settings& settings);

  std::string whole(const std::vector<Delta>& choices, const Usage& usage) const;

  /// A chat's first chunk for each choice names the role.
  std::string chunk(int64_t index, const Delta& delta, bool is_first) const;
  std::string usage_chunk(const Usage& usage) const;

 private:
  using Json = nlohmann::ordered_json;

  Json envelope(Json choices) const;
  Json choice(int64_t index, const Delta& delta, bool is_first) const;
  Json message(const Delta& delta, bool is_first) const;
  Json chat_scores(const std::vector<PlacedToken>& tokens) const;
  Json completion_scores(const std::vector<PlacedToken>& tokens) const;

  Tokenizer tokenizer_;
  std::string model_;
  bool is_chat_;
  bool is_scored_;
  bool streams_;
  bool streams_usage_;
  std::string id_;
  int64_t created_;
};

std::string embeddings_reply(const std::string& model, std::span<const std::vector<float>> vectors,
                             bool is_base64, int64_t tokens);

}  // namespace logos::serve
