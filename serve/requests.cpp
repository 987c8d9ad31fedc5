#include "serve/requests.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "runtime/text/stop_strings.h"
#include "serve/fields.h"
#include "serve/limits.h"

namespace logos::serve {
namespace {

constexpr int64_t kMostCount = INT32_MAX;
constexpr int64_t kDefaultCompletionTokens = 16;  // The API's own.

/// These say who asks, and of whom. A server of one model gives the same answer whatever they are.
void read_labels(Fields& fields) {
  for (const char* key : {"model", "user", "safety_identifier", "prompt_cache_key"}) {
    if (const auto label = fields.find(key)) label->text();
  }
}

SamplingOptions read_sampling(Fields& fields) {
  SamplingOptions sampling{fields.number("temperature", 0, 2),
                           fields.integer("top_k", -1, kMostCount), fields.number("top_p", 0, 1),
                           fields.number("min_p", 0, 1),
                           fields.number("repetition_penalty", 0.01, 100)};
  if (sampling.top_k == -1) sampling.top_k = 0;  // As vLLM's clients say "all".
  if (sampling.top_p == 0) {                     // The likeliest token always stays.
    sampling.top_p = 1;
    sampling.top_k = 1;
  }
  return sampling;
}

std::map<int64_t, double> read_logit_bias(const Field& field) {
  std::map<int64_t, double> biases;
  for (const auto& [key, bias] : field.object().get_ref<const Json::object_t&>()) {
    int64_t token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end || token < 0) {
      throw field.fault("must have token ids as its keys");
    }
    biases[token] = Field{bias, field.name}.number(-100, 100);
  }
  return biases;
}

std::vector<std::string> read_stops(const Field& field) {
  std::vector<std::string> stops;
  for (const Field& stop : field.value.is_array() ? field.items() : std::vector{field}) {
    stops.push_back(stop.text());
  }
  try {
    check_stop_strings(stops);
  } catch (const Error& error) {
    throw field.fault("is refused: " + error.message());
  }
  return stops;
}

Settings read_settings(Fields& fields) {
  read_labels(fields);
  Settings settings{.sampling = read_sampling(fields)};
  settings.seed = fields.integer("seed", INT64_MIN, INT64_MAX);
  settings.presence_penalty = fields.number("presence_penalty", -2, 2).value_or(0);
  settings.frequency_penalty = fields.number("frequency_penalty", -2, 2).value_or(0);
  if (const auto bias = fields.find("logit_bias")) settings.logit_bias = read_logit_bias(*bias);
  settings.choices = fields.integer("n", 1, kMostChoices).value_or(1);
  settings.max_tokens = fields.integer("max_tokens", 0, kMostCount);
  if (const auto stop = fields.find("stop")) settings.stops = read_stops(*stop);
  settings.ignores_end = fields.flag("ignore_eos");
  settings.streams = fields.flag("stream");
  if (const auto field = fields.find("stream_options")) {
    Fields options(*field);
    settings.streams_usage = options.flag("include_usage");
    options.allow_only("include_obfuscation", "[false, true]");  // True is the API's default.
    options.finish();
  }
  return settings;
}

Tokens read_tokens(const Field& field) {
  if (!field.value.is_array()) throw field.fault("must be a string or a list of token ids");
  Tokens tokens;
  for (const Json& id : field.value) tokens.push_back(Field{id, field.name}.integer(0, kMostCount));
  return tokens;
}

/// A string, a list of ids, or a list of either.
std::vector<Prompt> read_prompts(const Field& field) {
  if (field.value.is_string()) return {field.text()};
  if (!field.value.is_array() || field.value.empty()) {
    throw field.fault("must be a string, or a list of strings or of token ids that is not empty");
  }
  if (field.value.front().is_number()) return {read_tokens(field)};
  if (std::ssize(field.value) > kMostInputs) {
    throw field.fault(fmt::format("can have at most {} items", kMostInputs));
  }
  std::vector<Prompt> prompts;
  for (const Field& item : field.items()) {
    prompts.push_back(item.value.is_string() ? Prompt(item.text()) : Prompt(read_tokens(item)));
  }
  return prompts;
}

/// Parts are joined with nothing between them, as by the templates that take parts.
std::string read_content(const Field& field) {
  if (field.value.is_string()) return field.text();
  if (!field.value.is_array()) throw field.fault("must be a string or a list of text parts");
  std::string text;
  for (const Field& item : field.items()) {
    Fields part(item);
    part.allow_only("type", R"(["text"])");
    text += part.require("text").text();
    part.finish();
  }
  return text;
}

/// The API gives a call's arguments as a string of JSON, but templates take an object.
Json read_arguments(const Field& field) {
  if (field.value.is_object()) return field.value;
  if (field.text().empty()) return Json::object();
  try {
    if (Json parsed = parse_json(field.text(), "it"); parsed.is_object()) return parsed;
  } catch (const Refusal& refusal) {
    throw field.fault(fmt::format("must hold a JSON object, but {}", refusal.what()));
  }
  throw field.fault("must hold a JSON object");
}

Json read_tool_call(const Field& field) {
  Fields fields(field);
  Json call = Json::object();
  if (const auto id = fields.find("id")) call["id"] = id->text();
  fields.allow_only("type", R"(["function"])");
  fields.integer("index", 0, kMostCount);  // Left over where a client has joined a stream's chunks.
  Fields function(fields.require("function"));
  call["type"] = "function";
  call["function"]["name"] = function.require("name").text();
  call["function"]["arguments"] = read_arguments(function.require("arguments"));
  function.find("parsed_arguments");  // The openai client's own copy of them.
  function.finish();
  fields.finish();
  return call;
}

Json read_message(const Field& field) {
  Fields fields(field);
  const Field role = fields.require("role");
  const std::string name = role.text() == "developer" ? "system" : role.text();
  if (name != "system" && name != "user" && name != "assistant" && name != "tool") {
    throw role.unsupported("must be system, developer, user, assistant or tool");
  }
  const auto content = name == "assistant" ? fields.find("content") : fields.require("content");
  Json message{{"role", name}, {"content", content ? read_content(*content) : ""}};
  for (const char* key : {"name", "tool_call_id", "reasoning_content"}) {
    if (const auto text = fields.find(key)) message[key] = text->text();
  }
  if (name == "assistant") {
    if (const auto calls = fields.find("tool_calls")) {
      for (const Field& call : calls->items())
        message["tool_calls"].push_back(read_tool_call(call));
    }
    fields.allow_only("annotations", "[[]]");
  }
  fields.finish();
  return message;
}

bool allows_string(const Json& schema) {
  const auto has_any = [&](const char* key, const auto& test) {
    return schema.contains(key) && std::any_of(schema[key].begin(), schema[key].end(), test);
  };
  // Iterating over a value that is not a list gives the value itself.
  return has_any("type", [](const Json& type) { return type == "string"; }) ||
         has_any("enum", [](const Json& value) { return value.is_string(); }) ||
         has_any("anyOf", allows_string) || has_any("oneOf", allows_string);
}

void read_tool(const Field& field, StringParameters& strings) {
  Fields tool(field);
  tool.allow_only("type", R"(["function"])");
  Fields function(tool.require("function"));
  std::set<std::string>& own_strings = strings[function.require("name").text()];
  if (const auto description = function.find("description")) description->text();
  if (const auto parameters = function.find("parameters")) {
    if (const auto properties = Fields(*parameters).find("properties")) {
      for (const auto& [key, schema] : properties->value.items()) {
        if (allows_string(schema)) own_strings.insert(key);
      }
    }
  }
  function.allow_only("strict", "[false]");  // Sampling is not constrained to a schema.
  tool.finish();
}

void read_tools(Fields& fields, ChatRequest& request) {
  fields.allow_only("tool_choice", R"(["auto", "none"])");
  const auto choice = fields.find("tool_choice");
  const bool allows_several = fields.flag("parallel_tool_calls", true);
  const auto tools = fields.find("tools");
  if (!tools) return;
  const auto strings = std::make_shared<StringParameters>();
  for (const Field& tool : tools->items()) read_tool(tool, *strings);
  if (tools->value.empty() || (choice && choice->text() == "none")) return;
  request.conversation.tools = tools->value;
  request.settings.most_tool_calls = allows_several ? kMostCount : 1;
  request.settings.string_parameters = strings;
}

Json read_template_variables(const Field& field) {
  for (const char* key : {"messages", "tools", "add_generation_prompt"}) {
    if (field.object().contains(key)) throw field.fault(fmt::format("cannot set {}", key));
  }
  return field.value;
}

std::optional<int64_t> read_chat_alternatives(Fields& fields) {
  const int64_t count = fields.integer("top_logprobs", 0, kMostAlternatives).value_or(0);
  if (fields.flag("logprobs")) return count;
  if (count != 0) throw bad_parameter("top_logprobs", "needs 'logprobs' to be true");
  return std::nullopt;
}

Refusal too_long(const std::string& parameter, const std::string& length, int64_t most) {
  return bad_parameter(
      parameter, fmt::format("has {}, but the maximum context length is {} tokens", length, most),
      "context_length_exceeded");
}

}  // namespace

ChatRequest parse_chat_request(std::string_view body) {
  const Json json = parse_json(body, "the body");
  Fields fields({json, ""});
  ChatRequest request{read_settings(fields), {}};
  Settings& settings = request.settings;
  if (const auto most = fields.integer("max_completion_tokens", 0, kMostCount)) {
    if (settings.max_tokens.value_or(*most) != *most) {
      throw bad_parameter("max_tokens", "differs from 'max_completion_tokens'");
    }
    settings.max_tokens = most;
  }
  settings.alternatives = read_chat_alternatives(fields);

  const Field messages = fields.require("messages");
  for (const Field& item : messages.items()) {
    request.conversation.messages.push_back(read_message(item));
  }
  if (messages.value.empty()) throw messages.fault("cannot be empty");
  read_tools(fields, request);
  if (const auto variables = fields.find("chat_template_kwargs")) {
    request.conversation.variables = read_template_variables(*variables);
  }

  fields.allow_only("response_format", R"([{"type": "text"}])");
  fields.allow_only("modalities", R"([["text"]])");
  fields.allow_only("store", "[false]");
  fields.allow_only("metadata", "[{}]");
  fields.allow_only("service_tier", R"(["auto", "default"])");
  fields.allow_only("reasoning_effort", R"(["medium"])");
  fields.allow_only("verbosity", R"(["medium"])");
  fields.allow_only("function_call", R"(["none"])");
  fields.finish();
  return request;
}

CompletionRequest parse_completion_request(std::string_view body) {
  const Json json = parse_json(body, "the body");
  Fields fields({json, ""});
  CompletionRequest request{read_settings(fields), read_prompts(fields.require("prompt"))};
  Settings& settings = request.settings;
  settings.max_tokens = settings.max_tokens.value_or(kDefaultCompletionTokens);
  settings.alternatives = fields.integer("logprobs", 0, kMostAlternatives);
  settings.echoes = fields.flag("echo");
  fields.allow_only("best_of", "[1]");
  fields.allow_only("suffix", R"([""])");
  fields.finish();
  return request;
}

EmbeddingRequest parse_embedding_request(std::string_view body) {
  const Json json = parse_json(body, "the body");
  Fields fields({json, ""});
  read_labels(fields);
  EmbeddingRequest request{read_prompts(fields.require("input"))};
  fields.allow_only("encoding_format", R"(["float", "base64"])");
  const auto format = fields.find("encoding_format");
  request.is_base64 = format && format->text() == "base64";
  request.dimensions = fields.integer("dimensions", 1, kMostCount);
  fields.finish();
  return request;
}

void check_text_bytes(int64_t bytes, int64_t most, const std::string& parameter) {
  if (bytes <= most * kMostBytesPerToken) return;
  throw too_long(parameter, fmt::format("{} bytes of text", bytes), most);
}

void check_token_count(int64_t count, int64_t most, const std::string& parameter) {
  if (count == 0) throw bad_parameter(parameter, "has no tokens");
  if (count > most) throw too_long(parameter, fmt::format("{} tokens", count), most);
}

}  // namespace logos::serve
