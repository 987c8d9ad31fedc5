// The input is the body of a request to the server, and also a reply that may hold tool calls. A
// parser may refuse it only with a Refusal.
#include "fuzz/support.h"
#include "serve/fields.h"
#include "serve/requests.h"
#include "serve/tool_calls.h"

namespace {

using namespace logos;

template <class Parse>
void try_parsing(const Parse& parse, std::string_view body) {
  try {
    parse(body);
  } catch (const serve::Refusal& refusal) {
    fuzz::require(serve::Json::accept(refusal.json()), "an error is JSON");
  }
}

/// The content and the calls, when the reply comes `piece` bytes at a time.
std::string read_reply(std::string_view reply, size_t piece) {
  serve::ToolCallReader reader(3, std::make_shared<serve::StringParameters>());
  std::vector<serve::ToolCall> calls;
  std::string found;
  for (size_t at = 0; at < reply.size(); at += piece) {
    found += reader.push(reply.substr(at, piece), calls);
  }
  found += reader.finish();
  for (const serve::ToolCall& call : calls) found += '\0' + call.name + '\0' + call.arguments;
  return found;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input = fuzz::text_of(data, size);
  try_parsing(serve::parse_chat_request, input);
  try_parsing(serve::parse_completion_request, input);
  try_parsing(serve::parse_embedding_request, input);
  fuzz::require(read_reply(input, size + 1) == read_reply(input, 1 + size % 5),
                "tool calls do not depend on how a reply is cut");
  return 0;
}
