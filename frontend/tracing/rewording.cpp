#include "frontend/tracing/rewording.h"

#include <fmt/format.h>

#include <charconv>

namespace logos::frontend {

void offer(Diagnostic& diagnostic, const Span& sentence, const Span& part, std::string_view words) {
  if (part.source != sentence.source) return;
  diagnostic.sentence = sentence;
  diagnostic.offers.push_back(text_with(sentence, part, words));
}

void offer_enclosing(Diagnostic& diagnostic, const Span& sentence, const Span& part) {
  offer(diagnostic, sentence, part, '(' + text_at(part) + ')');
}

void offer_operator(Diagnostic& diagnostic, const Span& sentence, const Expr& infix,
                    std::string_view words) {
  offer(diagnostic, sentence, infix.span,
        fmt::format("{} {} {}", text_at(infix.operands[0]->span), words,
                    text_at(infix.operands[1]->span)));
}

std::string with_numbers_from_one(std::string_view text) {
  std::string result;
  for (const char* at = text.data(); at != text.data() + text.size();) {
    int number = 0;
    const auto [end, error] = std::from_chars(at, text.data() + text.size(), number);
    if (error != std::errc{}) {
      result += *at++;
      continue;
    }
    result += std::to_string(number < 0 ? number : int64_t{number} + 1);
    at = end;
  }
  return result;
}

}  // namespace logos::frontend
