#include "runtime/text/chat_formats.h"

#include <algorithm>
#include <array>
#include <vector>

namespace logos {
namespace {

constexpr ChatSpelling chatml(std::string_view name, std::string_view reply, Thoughts thoughts,
                              Trimming trimming = Trimming::None) {
  return {.name = name,
          .system = {"<|im_start|>system\n", "<|im_end|>\n"},
          .user = {"<|im_start|>user\n", "<|im_end|>\n"},
          .assistant = {"<|im_start|>assistant\n", "<|im_end|>\n"},
          .reply = reply,
          .end = "<|im_end|>",
          .trimming = trimming,
          .thoughts = thoughts};
}

constexpr ChatSpelling llama3(std::string_view name, std::string_view system, SystemPlace place) {
  return {.name = name,
          .start = "<|begin_of_text|>",
          .system = {system, "<|eot_id|>"},
          .user = {"<|start_header_id|>user<|end_header_id|>\n\n", "<|eot_id|>"},
          .assistant = {"<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>"},
          .reply = "<|start_header_id|>assistant<|end_header_id|>\n\n",
          .end = "<|eot_id|>",
          .system_place = place,
          .trimming = Trimming::Messages};
}

constexpr std::string_view kDeepSeekStart = "<｜begin▁of▁sentence｜>";
constexpr std::string_view kDeepSeekEnd = "<｜end▁of▁sentence｜>";

constexpr ChatSpelling deepseek3(std::string_view name, std::string_view assistant,
                                 std::string_view reply, Thoughts thoughts) {
  return {.name = name,
          .start = kDeepSeekStart,
          .user = {"<｜User｜>"},
          .assistant = {assistant, kDeepSeekEnd},
          .reply = reply,
          .end = kDeepSeekEnd,
          .thoughts = thoughts};
}

constexpr auto kSpellings = std::to_array<ChatSpelling>({
    chatml("chatml", "<|im_start|>assistant\n", Thoughts::Kept),
    chatml("qwen3", "<|im_start|>assistant\n", Thoughts::DroppedWithNewlines),
    chatml("qwen3-thinking", "<|im_start|>assistant\n<think>\n", Thoughts::DroppedWithNewlines),
    chatml("qwen3.5", "<|im_start|>assistant\n<think>\n\n</think>\n\n",
           Thoughts::DroppedWithNewlines, Trimming::Messages),
    chatml("qwen3.5-thinking", "<|im_start|>assistant\n<think>\n", Thoughts::DroppedWithNewlines,
           Trimming::Messages),
    {.name = "llama2",
     .system = {"<<SYS>>\n", "\n<</SYS>>\n\n"},
     .user = {"<s>[INST] ", " [/INST]"},
     .assistant = {" ", " </s>"},
     .end = "</s>",
     .system_place = SystemPlace::FirstUserTurn,
     .trimming = Trimming::Turns},
    llama3("llama3", "<|start_header_id|>system<|end_header_id|>\n\n", SystemPlace::OwnTurn),
    llama3("llama3.1",
           "<|start_header_id|>system<|end_header_id|>\n\n"
           "Cutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n",
           SystemPlace::OwnTurnAlways),
    llama3("llama3.2",
           "<|start_header_id|>system<|end_header_id|>\n\n"
           "Cutting Knowledge Date: December 2023\nToday Date: %d %b %Y\n\n",
           SystemPlace::OwnTurnAlways),
    {.name = "zephyr",
     .system = {"<|system|>\n", "</s>\n"},
     .user = {"<|user|>\n", "</s>\n"},
     .assistant = {"<|assistant|>\n", "</s>\n"},
     .reply = "<|assistant|>\n",
     .end = "</s>"},
    {.name = "mistral",
     .start = "<s>",
     .system = {"", "\n\n"},
     .user = {" [INST] ", " [/INST]"},
     .assistant = {" ", "</s>"},
     .end = "</s>",
     .system_place = SystemPlace::FirstUserTurn},
    {.name = "gemma",
     .start = "<bos>",
     .system = {"", "\n\n"},
     .user = {"<start_of_turn>user\n", "<end_of_turn>\n"},
     .assistant = {"<start_of_turn>model\n", "<end_of_turn>\n"},
     .reply = "<start_of_turn>model\n",
     .end = "<end_of_turn>",
     .system_place = SystemPlace::FirstUserTurn,
     .trimming = Trimming::Messages},
    {.name = "granite",
     .system = {"<|start_of_role|>system<|end_of_role|>", "<|end_of_text|>\n"},
     .user = {"<|start_of_role|>user<|end_of_role|>", "<|end_of_text|>\n"},
     .assistant = {"<|start_of_role|>assistant<|end_of_role|>", "<|end_of_text|>\n"},
     .reply = "<|start_of_role|>assistant<|end_of_role|>",
     .end = "<|end_of_text|>"},
    {.name = "deepseek-v2",
     .start = kDeepSeekStart,
     .system = {"", "\n\n"},
     .user = {"User: ", "\n\n"},
     .assistant = {"Assistant: ", kDeepSeekEnd},
     .reply = "Assistant:",
     .end = kDeepSeekEnd},
    deepseek3("deepseek-v3", "<｜Assistant｜>", "<｜Assistant｜>", Thoughts::Kept),
    deepseek3("deepseek-v3.1", "<｜Assistant｜></think>", "<｜Assistant｜></think>",
              Thoughts::Dropped),
    deepseek3("deepseek-r1", "<｜Assistant｜>", "<｜Assistant｜><think>\n", Thoughts::Dropped),
    deepseek3("deepseek-r1-0528", "<｜Assistant｜>", "<｜Assistant｜>", Thoughts::Dropped),
});

using Markers = std::vector<std::string_view>;

struct Signs {
  std::string_view format;
  Markers present;
  Markers absent{};          ///< Signs that a template writes something more.
  bool quotes_reply = true;  ///< Whether `ChatTemplate::reply_start` gives the format's `reply`.
};

/// The first that fits counts.
std::vector<Signs> known_signs() {
  const Markers extras{"bos_token", "eos_token", "strftime_now", "set system", "trim"};
  const Markers later_qwen{"bos_token", "reasoning_effort"};
  const std::string_view chatml = "'<|im_start|>'";
  const std::string_view thoughts = "split('</think>'";
  const std::string_view llama3 = "bos_token=<|begin_of_text|>";
  const std::string_view knowledge = "'Cutting Knowledge Date: December 2023\n'";
  const std::string_view deepseek = "bos_token=<｜begin▁of▁sentence｜>";
  return {
      {"qwen3", {chatml, "<|im_end|>", thoughts}, extras},
      {"qwen3-thinking", {chatml, "<|im_end|>", thoughts}, extras},
      {"chatml", {chatml, "<|im_end|>"}, extras},
      {"chatml", {chatml, "You are Qwen", "<function="}, {"bos_token", "<think>"}},  // Qwen3-Coder.
      {"qwen3.5", {chatml, "<|vision_start|>", "|trim", thoughts}, later_qwen},
      {"qwen3.5-thinking", {chatml, "<|vision_start|>", "|trim", thoughts}, later_qwen},
      {"llama2", {"bos_token=<s> + '[INST] '", "<<SYS>>", "strip()", "' ' + eos_token=</s>"}},
      {"llama3.2",
       {llama3, knowledge, "'Today Date: '", "strftime_now('%d %b %Y')"},
       {"<|image|>"}},
      {"llama3.1", {llama3, knowledge, "'Today Date: '", "'26 Jul 2024'"}, {"strftime_now"}},
      {"llama3",
       {llama3, "<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>", "trim"},
       {"Date", "tool", "function"},
       false},
      {"zephyr",
       {"'<|system|>\n'", "'<|user|>\n'", "'<|assistant|>'", "eos_token=</s>"},
       {"bos_token", "<|end|>", "trim"},
       false},
      {"mistral", {"bos_token=<s>", "' [INST] '", "' [/INST]'", "eos_token=</s>"}, {"trim"}},
      {"gemma", {"bos_token=<bos>", "'<start_of_turn>'", "<end_of_turn>\n", "trim"}, {"tool"}},
      {"granite",
       {"<|start_of_role|>assistant", "<|end_of_role|>", "<|end_of_text|>\n"},
       {"bos_token", "trim", "<|system|>", "risk_definition"},
       false},
      {"deepseek-v2", {deepseek, "'User: '", "'Assistant: '", "eos_token=<｜end▁of▁sentence｜>"}},
      {"deepseek-v3.1", {deepseek, "'<｜User｜>'"}},
      {"deepseek-r1", {deepseek, "'<｜User｜>'", thoughts}, {"tools"}},
      {"deepseek-r1-0528", {deepseek, "'<｜User｜>'", thoughts}},
      {"deepseek-v3", {deepseek, "'<｜User｜>'"}, {"think"}},
  };
}

}  // namespace

std::span<const ChatSpelling> chat_spellings() { return kSpellings; }

const ChatSpelling* spelling_named(std::string_view name) {
  const auto found = std::ranges::find(kSpellings, name, &ChatSpelling::name);
  return found == kSpellings.end() ? nullptr : &*found;
}

const ChatSpelling* spelling_of(const ChatTemplate& source) {
  const auto is_mentioned = [&](std::string_view marker) { return source.mentions(marker); };
  const std::string reply = source.reply_start();
  for (const Signs& signs : known_signs()) {
    const ChatSpelling* spelling = spelling_named(signs.format);
    if (std::ranges::all_of(signs.present, is_mentioned) &&
        std::ranges::none_of(signs.absent, is_mentioned) &&
        (!signs.quotes_reply || reply == spelling->reply)) {
      return spelling;
    }
  }
  return nullptr;
}

}  // namespace logos
