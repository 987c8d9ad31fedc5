// Refuses a sentence that a person would probably group differently from the grammar, such as `the
// norm of X - Y`. The check needs the operands' shapes, so it runs during tracing.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/tracing/interpreter.h"
#include "frontend/tracing/rewording.h"

namespace logos::frontend {
namespace {

/// What a phrase did to its operand: nothing of note, an elementwise function, a reduction, or
/// another op on the whole tensor.
enum class Sort : uint8_t { Plain, Function, Summary, Whole };

const Phrase* phrase_of(const Expr& expr) {
  const auto* application = expr.as<Application>();
  return application != nullptr && !application->is_enclosed ? application->phrase : nullptr;
}

/// The last operand, if nothing closes the phrase off after it.
const Expr* open_operand(const Expr& expr) {
  const auto* application = expr.as<Application>();
  return application != nullptr && application->open_slot != kNone
             ? expr.operands[application->open_slot]
             : nullptr;
}

bool has_word(const Phrase& phrase, std::initializer_list<std::string_view> words) {
  const size_t first = phrase.is_infix() ? 1 : 0;
  return first < phrase.elements.size() &&
         std::ranges::any_of(
             words, [&](std::string_view word) { return phrase.elements[first].spells(word); });
}

bool subtracts(const Phrase& phrase) { return has_word(phrase, {"-", "minus"}); }
bool divides(const Phrase& phrase) { return phrase.role == Role::Division; }

class Doubts {
 public:
  Doubts(const Interpreter& interpreter, const Expr& expr, const Span& sentence)
      : interpreter_(interpreter),
        expr_(expr),
        phrase_(*expr.as<Application>()->phrase),
        is_free_(expr.as<Application>()->is_free),
        left_(*expr.operands[phrase_.elements[0].slot]),
        right_(expr.operands.size() > 1 && phrase_.elements.size() > 2 ? expr.operands[1]
                                                                       : nullptr),
        sentence_(sentence) {}

  void check() const {
    check_reach();
    check_chain();
    if (!is_free_) return;
    check_steps();
    check_pairing();
  }

 private:
  int64_t items_of(const Expr* expr) const {
    const Outcome* outcome = expr != nullptr ? interpreter_.outcome_of(*expr) : nullptr;
    return outcome != nullptr ? tensor_in(outcome->value)->type.items() : 0;
  }

  Sort sort_of(const Expr* expr) const {
    const Phrase* phrase = expr != nullptr ? phrase_of(*expr) : nullptr;
    const Outcome* outcome = phrase != nullptr ? interpreter_.outcome_of(*expr) : nullptr;
    if (outcome == nullptr || phrase->is_infix() || phrase->level != Level::Operand ||
        phrase->elements.empty() || phrase->implied_slot != kNone) {
      return Sort::Plain;
    }
    if (outcome->own.others == 0) return outcome->own.maps > 0 ? Sort::Function : Sort::Plain;
    int64_t most = 0;
    for (const Expr* operand : expr->operands) most = std::max(most, items_of(operand));
    if (most == 0) return Sort::Plain;
    return items_of(expr) < most ? Sort::Summary : Sort::Whole;
  }

  bool is_arithmetic() const {
    if (phrase_.level == Level::Sum || phrase_.level == Level::Power) return true;
    return phrase_.function == nullptr &&
           (divides(phrase_) || has_word(phrase_, {"*", "times", "hadamard", "matmul", "projected",
                                                   "scaled", "%", "mod", "where"}));
  }

  bool is_matmul() const {
    return phrase_.function == nullptr && interpreter_.outcome_of(expr_)->own.others > 0;
  }

  /// Whether a reader would take this operator to be part of the last operand of `inner`.
  bool seems_to_reach(const Expr& inner) const {
    const Sort sort = sort_of(&inner);
    const Phrase& phrase = *phrase_of(inner);
    const bool is_own = phrase.function != nullptr && !phrase.function->is_in_prelude();
    // `the logarithm of 1 + X`.
    if (open_operand(inner)->as<Value>() != nullptr && &inner == &left_ && !is_own) {
      return phrase_.level == Level::Sum && items_of(&inner) == 0 && items_of(right_) > 0 &&
             phrase.level == Level::Operand && phrase.elements.size() > 2 &&
             (is_free_ || has_word(phrase, {"sqrt", "ln", "exp", "abs"}));
    }
    if (sort == Sort::Plain || is_own || items_of(open_operand(inner)) == 0) return false;
    // `rmsnorm of X with weight W projected by Q` could not be about W.
    if (phrase.function == nullptr && inner.as<Application>()->open_slot != 0 && !is_free_)
      return false;
    if (phrase_.level == Level::Power) return true;
    if (phrase.elements.size() == 2) return false;  // `twice X plus Y`.
    // `the largest of X minus the smallest of X`.
    if (sort_of(right_) == sort && !is_matmul()) return false;
    if (sort == Sort::Summary && items_of(right_) < items_of(open_operand(inner)) && !is_matmul()) {
      return false;
    }
    if (is_free_) return true;
    // Otherwise the rule of `relu of X plus Y` holds, but for what mathematics writes unbracketed.
    if (is_matmul()) return !has_word(phrase_, {"matmul"});
    if (sort == Sort::Summary) return phrase_.level != Level::Choice;
    return (has_word(phrase, {"abs", "exp"}) && subtracts(phrase_)) ||
           (has_word(phrase, {"sqrt", "ln"}) && phrase_.level == Level::Sum) ||
           (has_word(phrase, {"softmax"}) && divides(phrase_));
  }

  /// `the norm of X - Y`.
  void check_reach() const {
    if (!is_arithmetic()) return;
    std::vector<const Expr*> reaching;
    for (const Expr* inner = &left_; open_operand(*inner) != nullptr;
         inner = open_operand(*inner)) {
      if (seems_to_reach(*inner)) reaching.insert(reaching.begin(), inner);
    }
    if (reaching.empty()) return;
    Diagnostic diagnostic = diagnose(Fault::TwoReadings, expr_.span,
                                     fmt::format("`{}` may apply before `{}` or after it",
                                                 phrase_of(*reaching[0])->form, phrase_.form));
    for (const Expr* inner : reaching)
      offer_enclosing(diagnostic, sentence_, covering(open_operand(*inner)->span, expr_.span));
    offer_enclosing(diagnostic, sentence_, left_.span);
    const Sort sort = sort_of(reaching[0]);
    const bool likely_applies_first =
        sort != Sort::Summary && phrase_.level == Level::Product &&
        (sort_of(right_) == Sort::Summary ||
         (sort == Sort::Function && !is_matmul() && items_of(right_) > 1) ||
         (sort == Sort::Whole && is_matmul() && phrase_of(*reaching[0])->function));
    if (likely_applies_first && !diagnostic.offers.empty())
      std::ranges::rotate(diagnostic.offers, diagnostic.offers.end() - 1);
    throw Failure(std::move(diagnostic));
  }

  /// `0 < X < 1`.
  void check_chain() const {
    const auto orders = [](const Phrase* phrase) {
      return phrase != nullptr && phrase->is_infix() && has_word(*phrase, {"<", "<=", ">", ">="});
    };
    if (!orders(&phrase_) || !orders(phrase_of(left_))) return;
    Diagnostic diagnostic = diagnose(Fault::TwoReadings, expr_.span,
                                     "the second comparison may be of the first one's result");
    offer(diagnostic, sentence_, left_.span,
          fmt::format("{} and {}", text_at(left_.span), text_at(left_.operands[1]->span)));
    offer_enclosing(diagnostic, sentence_, left_.span);
    throw Failure(std::move(diagnostic));
  }

  /// `X minus its mean divided by its range`: words are often meant as steps, from left to right.
  void check_steps() const {
    if (!has_word(phrase_, {"plus", "minus"}) || right_ == nullptr || items_of(&left_) == 0) return;
    const Phrase* step = phrase_of(*right_);
    if (step == nullptr || !step->is_infix() || step->level != Level::Product) return;
    const Expr& middle = *right_->operands[step->elements[0].slot];
    const bool is_step = step->function != nullptr || has_word(*step, {"divided", "clamped"});
    const Outcome* outcome = interpreter_.outcome_of(*right_);
    if (!is_step || (outcome != nullptr && outcome->own.maps + outcome->own.others == 0)) return;
    Diagnostic diagnostic = diagnose(Fault::TwoReadings, expr_.span,
                                     fmt::format("`{}` may apply to all before it, or only to {}",
                                                 step->form, quoted(middle.span)));
    offer_enclosing(diagnostic, sentence_, covering(left_.span, middle.span));
    offer_enclosing(diagnostic, sentence_, right_->span);
    throw Failure(std::move(diagnostic));
  }

  /// `the fraction of Predicted that equal Labels`, with a column and a row of one length.
  void check_pairing() const {
    const int64_t items = items_of(&left_);
    if (phrase_.level != Level::Comparison || items < 2 || items_of(right_) != items ||
        items_of(&expr_) != items * items ||
        text_at(expr_.span).find_first_of("=<>") != std::string::npos)
      return;
    Diagnostic diagnostic = diagnose(
        Fault::TwoReadings, expr_.span,
        "this compares a column with a row, either item by item or each item with every other");
    diagnostic.help =
        "transpose one of them to compare item by item, or write a symbol such as `==` for every "
        "pair";
    throw Failure(std::move(diagnostic));
  }

  const Interpreter& interpreter_;
  const Expr& expr_;
  const Phrase& phrase_;
  bool is_free_;
  const Expr& left_;
  const Expr* right_;
  const Span& sentence_;
};

}  // namespace

void Interpreter::offer_regroupings(const Expr& expr, const Span& sentence, Diagnostic& fault) {
  const Phrase& phrase = *expr.as<Application>()->phrase;
  const bool has_other_offers = !fault.offers.empty() && fault.sentence.source != sentence.source;
  if (!phrase.is_infix() || has_other_offers || is_one_of(fault, {Fault::TwoReadings})) return;
  for (const Expr* inner = expr.operands[phrase.elements[0].slot]; open_operand(*inner) != nullptr;
       inner = open_operand(*inner)) {
    if (!phrase_of(*inner)->is_infix())
      offer_enclosing(fault, sentence, covering(open_operand(*inner)->span, expr.span));
  }
}

void Interpreter::check_reading(const Expr& expr) const {
  const Phrase& phrase = *expr.as<Application>()->phrase;
  if (phrase.is_infix() && phrase.points == Points::Nothing)
    Doubts(*this, expr, builder_.sentence()).check();
}

}  // namespace logos::frontend
