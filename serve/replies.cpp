#include "serve/replies.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <ctime>
#include <random>

#include "runtime/text/text.h"
#include "serve/fields.h"

namespace logos::serve {
namespace {

std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

/// JSON has no infinity, and this is the API's stand-in for it.
double finite(double log_probability) {
  return std::isinf(log_probability) ? -9999 : log_probability;
}

/// A token that is only part of a character is spelled as the API does it: `bytes:\xe2\x80`.
std::string spelling_of(const std::string& bytes) {
  if (!first_invalid_byte(bytes)) return bytes;
  std::string spelling = "bytes:";
  for (const char byte : bytes) spelling += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return spelling;
}

Json usage_json(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

std::string base64_of(std::span<const std::byte> bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - at);
    uint32_t group = 0;
    for (size_t k = 0; k < count; ++k)
      group |= static_cast<uint32_t>(bytes[at + k]) << (16 - 8 * k);
    for (size_t k = 0; k < 4; ++k) text += k <= count ? kDigits[group >> (18 - 6 * k) & 63] : '=';
  }
  return text;
}

}  // namespace

ReplyWriter::ReplyWriter(Tokenizer tokenizer, std::string model, bool is_chat,
                         const Settings& settings)
    : tokenizer_(std::move(tokenizer)),
      model_(std::move(model)),
      is_chat_(is_chat),
      is_scored_(settings.alternatives.has_value()),
      streams_(settings.streams),
      streams_usage_(settings.streams_usage),
      id_(random_id(is_chat ? "chatcmpl-" : "cmpl-")),
      created_(std::time(nullptr)) {}

std::string ReplyWriter::whole(const std::vector<Delta>& choices, const Usage& usage) const {
  Json list = Json::array();
  for (const Delta& each : choices) list.push_back(choice(std::ssize(list), each, true));
  Json reply = envelope(std::move(list));
  reply["usage"] = usage_json(usage);
  return dump(reply);
}

std::string ReplyWriter::chunk(int64_t index, const Delta& delta, bool is_first) const {
  Json list = Json::array();
  list.push_back(choice(index, delta, is_first));
  return dump(envelope(std::move(list)));
}

std::string ReplyWriter::usage_chunk(const Usage& usage) const { return whole({}, usage); }

Json ReplyWriter::envelope(Json choices) const {
  const char* kind = !is_chat_  ? "text_completion"
                     : streams_ ? "chat.completion.chunk"
                                : "chat.completion";
  Json reply{{"id", id_}, {"object", kind}, {"created", created_}, {"model", model_}};
  // An ordered object copies its members as it grows, so the large one comes last.
  if (!streams_ || streams_usage_) reply["usage"] = nullptr;
  reply["choices"] = std::move(choices);
  return reply;
}

Json ReplyWriter::choice(int64_t index, const Delta& delta, bool is_first) const {
  Json json{{"index", index}, {"finish_reason", nullptr}};
  if (!delta.finish_reason.empty()) json["finish_reason"] = delta.finish_reason;
  if (is_chat_) {
    json[streams_ ? "delta" : "message"] = message(delta, is_first);
  } else {
    json["text"] = delta.text;
  }
  json["logprobs"] = !is_scored_ ? Json()
                     : is_chat_  ? chat_scores(delta.tokens)
                                 : completion_scores(delta.tokens);
  return json;
}

Json ReplyWriter::message(const Delta& delta, bool is_first) const {
  Json json = Json::object();
  if (is_first) json["role"] = "assistant";
  if (is_first || !delta.text.empty()) {
    json["content"] = delta.text.empty() && !delta.calls.empty() ? Json() : Json(delta.text);
  }
  for (const ToolCall& call : delta.calls) {
    Json entry{{"id", random_id("call_")},
               {"type", "function"},
               {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
    if (streams_) entry["index"] = call.index;
    json["tool_calls"].push_back(std::move(entry));
  }
  return json;
}

Json ReplyWriter::chat_scores(const std::vector<PlacedToken>& tokens) const {
  const auto entry_of = [&](int64_t token, double log_probability) {
    const std::string bytes = tokenizer_.bytes_of(token);
    return Json{{"token", spelling_of(bytes)},
                {"logprob", finite(log_probability)},
                {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (const PlacedToken& each : tokens) {
    Json entry = entry_of(each.scored.token, each.scored.log_probability);
    Json& likeliest = entry["top_logprobs"] = Json::array();
    for (const TokenChance& chance : each.scored.likeliest) {
      likeliest.push_back(entry_of(chance.token, chance.log_probability));
    }
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}};
}

Json ReplyWriter::completion_scores(const std::vector<PlacedToken>& tokens) const {
  const auto spell = [&](int64_t token) { return spelling_of(tokenizer_.bytes_of(token)); };
  Json spellings = Json::array();
  Json offsets = Json::array();
  Json scores = Json::array();
  Json tops = Json::array();
  for (const auto& [scored, offset, is_first] : tokens) {
    spellings.push_back(spell(scored.token));
    offsets.push_back(offset);
    Json& score = scores.emplace_back();
    Json& top = tops.emplace_back();
    if (is_first) continue;
    score = finite(scored.log_probability);
    // Of two tokens with one spelling, the likelier stays. The chosen token is always listed.
    for (const TokenChance& chance : scored.likeliest) {
      top.emplace(spell(chance.token), finite(chance.log_probability));
    }
    top.emplace(spell(scored.token), finite(scored.log_probability));
  }
  return {{"tokens", std::move(spellings)},
          {"text_offset", std::move(offsets)},
          {"token_logprobs", std::move(scores)},
          {"top_logprobs", std::move(tops)}};
}

// By hand, because the JSON library would print each float32 with a float64's 17 digits.
std::string embeddings_reply(const std::string& model, std::span<const std::vector<float>> vectors,
                             bool is_base64, int64_t tokens) {
  std::string data;
  for (size_t index = 0; index < vectors.size(); ++index) {
    const std::span vector = vectors[index];
    data += fmt::format(R"({}{{"object":"embedding","index":{},"embedding":{}}})",
                        index == 0 ? "" : ",", index,
                        is_base64 ? '"' + base64_of(std::as_bytes(vector)) + '"'
                                  : fmt::format("[{}]", fmt::join(vector, ",")));
  }
  return fmt::format(R"({{"object":"list","model":{},"usage":{},"data":[{}]}})", dump(model),
                     dump({{"prompt_tokens", tokens}, {"total_tokens", tokens}}), data);
}

}  // namespace logos::serve
