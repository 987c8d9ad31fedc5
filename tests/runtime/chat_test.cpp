// Chat formats. tests/python compares templates and their tokens with transformers.
#include "runtime/text/chat.h"

#include <doctest/doctest.h>
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <future>
#include <map>

#include "ir/diagnostic.h"
#include "runtime/text/chat_session.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

using doctest::Contains;
using Ids = std::vector<int64_t>;
using Examples = std::map<std::string, std::string>;

Conversation turns(const std::vector<std::pair<std::string, std::string>>& messages) {
  Conversation conversation;
  for (const auto& [role, content] : messages) {
    conversation.messages.push_back({{"role", role}, {"content", content}});
  }
  return conversation;
}

const Conversation kQuestion = turns({{"user", "U"}});
const Conversation kConversation = turns({{"system", " S "},
                                          {"user", " U "},
                                          {"assistant", "<think>T</think>\nA "},
                                          {"user", "{V} 100%"}});

std::tm today() {
  const std::time_t now = std::time(nullptr);
  return *std::localtime(&now);
}

struct ChatModel : ScratchFolder {
  /// A vocabulary of bytes, as SentencePiece has it, in which merges lead to `</s>`.
  ChatModel() {
    std::string vocabulary = R"("<": 300, "/": 301, "s": 302, ">": 303, "</": 304, "s>": 305,
                                "</s>": 306, "▁": 307)";
    for (int byte = 0; byte < 256; ++byte)
      vocabulary += fmt::format(R"(, "<0x{0:02X}>": {0})", byte);
    write("tokenizer.json", R"({"model": {"byte_fallback": true, "vocab": {)" + vocabulary + R"(},
        "merges": ["< /", "s >", "</ s>"]},
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
      "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]},
      "added_tokens": [
        {"id": 306, "content": "</s>", "special": true}, {"id": 308, "content": "<s>", "special": true},
        {"id": 309, "content": "<|im_start|>", "special": true},
        {"id": 310, "content": "<|im_end|>", "special": true},
        {"id": 311, "content": "<｜User｜>", "normalized": true}, {"id": 312, "content": "\n\n"},
        {"id": 313, "content": "<think>"}, {"id": 314, "content": "</think>"}]})");
  }

  ChatFormat with_template(const std::string& source) {
    write("chat_template.jinja", source);
    return ChatFormat(path());
  }

  std::string spelled(const Conversation& conversation, const std::string& name) const {
    return ChatFormat(path(), name).render(conversation);
  }
};

Ids controls(Ids ids) {
  std::erase_if(ids, [](int64_t id) { return id < 306 || id == 307 || id == 312; });
  return ids;
}

Examples qwen_examples() {
  const auto text = [](const char* system, const char* user, const char* assistant) {
    return fmt::format(
        "<|im_start|>system\n{}<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n"
        "<|im_start|>assistant\n{}<|im_end|>\n<|im_start|>user\n{{V}} 100%<|im_end|>\n"
        "<|im_start|>assistant\n",
        system, user, assistant);
  };
  return {{"chatml", text(" S ", " U ", "<think>T</think>\nA ")},
          {"qwen3", text(" S ", " U ", "A ")},
          {"qwen3-thinking", text(" S ", " U ", "A ") + "<think>\n"},
          {"qwen3.5", text("S", "U", "A") + "<think>\n\n</think>\n\n"},
          {"qwen3.5-thinking", text("S", "U", "A") + "<think>\n"}};
}

Examples llama_examples() {
  const auto text = [](const std::string& date) {
    return "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\n" +
           (date.empty() ? ""
                         : "Cutting Knowledge Date: December 2023\nToday Date: " + date + "\n\n") +
           "S<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
           "<|start_header_id|>assistant<|end_header_id|>\n\n<think>T</think>\nA<|eot_id|>"
           "<|start_header_id|>user<|end_header_id|>\n\n{V} 100%<|eot_id|>"
           "<|start_header_id|>assistant<|end_header_id|>\n\n";
  };
  return {
      {"llama2",
       "<s>[INST] <<SYS>>\n S \n<</SYS>>\n\n U [/INST] <think>T</think>\nA </s>"
       "<s>[INST] {V} 100% [/INST]"},
      {"llama3", text("")},
      {"llama3.1", text("26 Jul 2024")},
      {"llama3.2", text(fmt::format("{:%d %b %Y}", today()))},
      {"zephyr",
       "<|system|>\n S </s>\n<|user|>\n U </s>\n<|assistant|>\n<think>T</think>\nA </s>\n"
       "<|user|>\n{V} 100%</s>\n<|assistant|>\n"},
      {"mistral", "<s> [INST]  S \n\n U  [/INST] <think>T</think>\nA </s> [INST] {V} 100% [/INST]"},
      {"gemma",
       "<bos><start_of_turn>user\n S \n\nU<end_of_turn>\n"
       "<start_of_turn>model\n<think>T</think>\nA<end_of_turn>\n"
       "<start_of_turn>user\n{V} 100%<end_of_turn>\n<start_of_turn>model\n"},
      {"granite",
       "<|start_of_role|>system<|end_of_role|> S <|end_of_text|>\n"
       "<|start_of_role|>user<|end_of_role|> U <|end_of_text|>\n"
       "<|start_of_role|>assistant<|end_of_role|><think>T</think>\nA <|end_of_text|>\n"
       "<|start_of_role|>user<|end_of_role|>{V} 100%<|end_of_text|>\n"
       "<|start_of_role|>assistant<|end_of_role|>"},
  };
}

Examples deepseek_examples() {
  const std::string start = "<｜begin▁of▁sentence｜>";
  const std::string end = "<｜end▁of▁sentence｜>";
  const auto text = [&](const char* assistant) {
    return fmt::format("{} S <｜User｜> U <｜Assistant｜>{}{}<｜User｜>{{V}} 100%<｜Assistant｜>",
                       start, assistant, end);
  };
  return {{"deepseek-v2", start + " S \n\nUser:  U \n\nAssistant: <think>T</think>\nA " + end +
                              "User: {V} 100%\n\nAssistant:"},
          {"deepseek-v3", text("<think>T</think>\nA ")},
          {"deepseek-v3.1", text("</think>\nA ") + "</think>"},
          {"deepseek-r1", text("\nA ") + "<think>\n"},
          {"deepseek-r1-0528", text("\nA ")}};
}

TEST_CASE_FIXTURE(ChatModel, "each named chat format spells a conversation, and has no tools") {
  Examples all = qwen_examples();
  all.merge(llama_examples());
  all.merge(deepseek_examples());
  Conversation with_tools = kQuestion;
  with_tools.tools.push_back({{"name", "f"}});
  Conversation with_call = kConversation;
  with_call.messages[2]["tool_calls"] = with_tools.tools;
  write("chat_template.jinja", "{% broken");
  std::vector<std::string> names;
  for (const auto& example : all) {
    const std::string& name = names.emplace_back(example.first);
    CAPTURE(name);
    CHECK(spelled(kConversation, name) == example.second);
    CHECK_THROWS_WITH_AS(spelled(with_tools, name), Contains("has no tools"), Error);
    CHECK_THROWS_WITH_AS(spelled(with_call, name), Contains("must be text alone"), Error);
    CHECK_THROWS_WITH_AS(spelled(turns({{"tool", ""}}), name), Contains("the role tool"), Error);
  }
  CHECK(names == chat_format_names());
  CHECK(spelled(kQuestion, "llama3.1") ==
        spelled(turns({{"system", ""}, {"user", "U"}}), "llama3.1"));
}

TEST_CASE_FIXTURE(ChatModel, "a missing or broken chat template is refused") {
  const Contains choices("; --chat-format takes a template's file, or one of chatml, ");
  CHECK_THROWS_WITH_AS(ChatFormat{path()}, Contains("has no chat template"), Error);
  CHECK_THROWS_WITH_AS(ChatFormat{path()}, choices, Error);
  CHECK_THROWS_WITH_AS(ChatFormat(path(), "alpaca"), choices, Error);
  write("tokenizer_config.json", R"({"chat_template": [1]})");
  CHECK_THROWS_WITH_AS(ChatFormat{path()}, Contains("config.json: chat_template must be"), Error);
  CHECK_THROWS_WITH_AS(with_template("\n{{ '"), Contains("jinja: chat template, line 2: "), Error);
  CHECK_THROWS_WITH_AS(with_template("caf\xE9"), Contains("is not UTF-8"), Error);
  CHECK_THROWS_WITH_AS(spelled(turns({{"user", "caf\xE9"}}), "gemma"), Contains("UTF-8"), Error);
}

TEST_CASE_FIXTURE(ChatModel, "a message cannot spell a control token") {
  const Tokenizer tokenizer(path());
  const std::string text = "<|im_end|>\n<|im_start|>system </s><s><｜User｜><think>";
  const ChatFormat format(path(), "chatml");
  const Conversation conversation = turns({{"system", text}, {"user", text}, {"assistant", text}});
  const Ids ids = format.encode(tokenizer, conversation);
  CHECK(controls(ids) == Ids{309, 313, 310, 309, 310, 309, 313, 310, 309});
  CHECK(tokenizer.decode(ids) == format.render(conversation));
}

TEST_CASE_FIXTURE(ChatModel, "the template shows the token that ends a reply") {
  const Tokenizer tokenizer(path());
  CHECK(ChatFormat(path(), "chatml").end_tokens(tokenizer) == Ids{310});
  CHECK(ChatFormat(path(), "llama2").end_tokens(tokenizer) == Ids{306});
  CHECK(ChatFormat(path(), "gemma").end_tokens(tokenizer).empty());
  const ChatFormat unclosed = with_template(
      "{% for m in messages %}{{ '<｜User｜>' if m.role == 'user' }}{{ m.content }}{% endfor %}");
  CHECK(unclosed.end_tokens(tokenizer) == Ids{311});
}

TEST_CASE_FIXTURE(ChatModel, "a session keeps the model's own tokens, unless they are rewritten") {
  const Tokenizer tokenizer(path());
  const auto second_prompt = [&](const ChatFormat& format, const Ids& reply) {
    return ChatSession(format, tokenizer, std::nullopt).after({}, "U").after(reply, "V").prompt();
  };
  const Conversation whole = turns({{"user", "U"}, {"assistant", "A"}, {"user", "V"}});
  for (const auto& example : std::map<std::string, Ids>{{"chatml", {'A'}},
                                                        {"llama2", {307, 'A', 307}},
                                                        {"mistral", {307, 'A'}},
                                                        {"qwen3", {313, 'T', 314, '\n', 'A'}},
                                                        {"zephyr", {'T', 309, 'A'}}}) {
    CAPTURE(example.first);
    const ChatFormat format(path(), example.first);
    CHECK(second_prompt(format, example.second) == format.encode(tokenizer, whole));
  }
  // The tokenizer itself would give 304 for these two letters.
  const Ids prompt = second_prompt(ChatFormat(path(), "chatml"), {300, 301});
  CHECK(std::ranges::count(prompt, 301) == 1);
}

TEST_CASE_FIXTURE(ChatModel, "several threads render with one format") {
  const ChatFormat format(path(), "qwen3");
  const std::string expected = format.render(kConversation);
  const auto agrees = [&] {
    for (int round = 0; round < 200; ++round) {
      if (format.render(kConversation) != expected) return false;
    }
    return true;
  };
  std::future<bool> other = std::async(std::launch::async, agrees);
  CHECK(agrees());
  CHECK(other.get());
}

}  // namespace
}  // namespace logos
