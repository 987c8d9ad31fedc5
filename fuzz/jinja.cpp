// The input is a chat template. It may be refused, but only with an Error that gives a line.
#include <stdexcept>

#include "ir/diagnostic.h"
#include "ir/unicode.h"
#include "runtime/text/jinja/template.h"

namespace {

using namespace logos;
using namespace logos::jinja;

/// No template can spell this character by accident, so it marks what came from the user.
constexpr std::string_view kUsersMark = "\U0010FFFD";

Entries variables() {
  const auto text = [](std::string_view bytes) { return Text(bytes, Origin::User); };
  const auto message = [&](std::string_view role, std::string_view content) {
    return Entries{{text("role"), text(role)}, {text("content"), text(content)}};
  };
  const Values messages{message("user", std::string(" Hé\n").append(kUsersMark)),
                        message("assistant", "<think>ß</think>Σ")};
  return {{text("messages"), messages},
          {text("tools"), Value()},
          {text("word"), text(kUsersMark)},
          {text("count"), int64_t{3}},
          {text("table"), Entries{{text("b"), 0.5}, {text("items"), messages}}},
          {text("rows"), messages}};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view source(reinterpret_cast<const char*>(data), size);
  const bool has_mark = source.find(kUsersMark) != source.npos || source.find("\\U") != source.npos;
  try {
    for (const Passage& passage : Template(source).render(variables, /*most_steps=*/20'000)) {
      if (unicode::repaired(passage.text) != passage.text) throw std::logic_error("not UTF-8");
      if (!has_mark && passage.origin != Origin::User &&
          passage.text.find(kUsersMark) != std::string::npos) {
        throw std::logic_error("the user's text has lost its origin");
      }
    }
  } catch (const Error& refusal) {
    if (!refusal.message().starts_with("line ")) throw;
  }
  return 0;
}
