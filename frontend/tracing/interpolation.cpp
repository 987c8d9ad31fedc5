// Values as text, for `Show` and for the braces in a text.
#include <fmt/format.h>

#include "frontend/tracing/interpreter.h"

namespace logos::frontend {

Value Interpreter::interpolate(const Expr& expr, const Interpolation& text) {
  std::string result = text.pieces[0];
  bool is_known = true;
  for (size_t index = 0; index < expr.operands.size(); ++index) {
    const Expr& operand = *expr.operands[index];
    const std::optional<int> decimals = text.decimals[index];
    const Value value = settled(decimals ? looked_at(evaluate(operand)) : evaluate(operand));
    if (decimals && is_number(value)) {
      result += fmt::format("{:.{}f}", to_real(as_real(operand, value)), *decimals);
    } else if (decimals && !is<Unknown>(value)) {
      fail(Fault::WrongType, operand.span, "a value with decimals", "a number",
           builder_.describe(value));
    } else {
      is_known &= append_text(value, result, limit::kTextBytes);
    }
    result += text.pieces[index + 1];
    check_text_size(result.size(), expr.span);
  }
  return is_known ? Value(std::move(result)) : Unknown{expr.span};
}

std::optional<std::string> Interpreter::to_text(const Value& value) {
  std::string text;
  if (!append_text(value, text, text.max_size())) return std::nullopt;
  return text;
}

/// Says whether the value is known. It may stop early once `text` has more than `most_bytes`.
bool Interpreter::append_text(const Value& value, std::string& text, size_t most_bytes) {
  bool is_known = true;
  const auto append_items = [&](int64_t count, const auto& append_item) {
    text += '[';
    for (int64_t index = 0; index < count && text.size() <= most_bytes; ++index) {
      if (index > 0) text += ", ";
      append_item(index);
    }
    text += ']';
  };
  const Overloaded cases{
      [&](const Text& words) { text += words.str(); },
      [&](int64_t number) { text += std::to_string(number); },
      [&](double number) { text += format_real(number); },
      [&](bool truth) { text += truth ? "true" : "false"; },
      // Every item is visited, since each tensor that is not known becomes a result.
      [&](const ListRef& list) {
        append_items(std::ssize(list->items()), [&](int64_t index) {
          is_known &= append_text(list->items()[index], text, most_bytes);
        });
      },
      [&](const TensorRef& tensor) {
        const Tensor* data = contents(tensor);
        is_known = data != nullptr;
        if (!is_known) return;
        if (tensor->type.rank() == 0) return void(text += format_item(*data, 0));
        append_items(data->size(), [&](int64_t index) { text += format_item(*data, index); });
      },
      [&](const auto& /*not_known*/) { is_known = false; }};
  std::visit(cases, value);
  return is_known;
}

}  // namespace logos::frontend
