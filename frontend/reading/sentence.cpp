// The order in which a sentence's readings are tried, and what its pronouns stand for.
#include <algorithm>
#include <functional>
#include <iterator>

#include "frontend/faults.h"
#include "frontend/reading/binders.h"
#include "frontend/reading/loosening.h"
#include "frontend/reading/matching.h"
#include "frontend/reading/prelude.h"

namespace logos::frontend {
namespace {

/// In `X minus its mean, divided by its range`, the second pronoun is what the first is.
const Expr* antecedent_within(const Expr& subject) {
  const auto* application = subject.as<Application>();
  if (application == nullptr || !application->phrase->is_infix()) return nullptr;
  for (std::vector pending{&subject}; !pending.empty();) {
    const Expr* expr = pending.back();
    pending.pop_back();
    if (const auto* pronoun = expr->as<Pronoun>()) return pronoun->antecedent;
    const auto* inner = expr->as<Application>();
    if (inner == nullptr) continue;
    std::ranges::copy_if(expr->operands, std::back_inserter(pending), std::identity{});
  }
  return nullptr;
}

const Expr* copy_into(Program& program, const Expr* expr, const Expr* antecedent) {
  if (expr == nullptr) return nullptr;
  check_stack(expr->span);
  Expr& copy = program.expressions.emplace_back(*expr);
  if (auto* pronoun = std::get_if<Pronoun>(&copy.form)) pronoun->antecedent = antecedent;
  const Expr* subject = expr->lacks_subject ? nullptr : subject_of(*expr);
  const Expr* subject_copy = copy_into(program, subject, antecedent);
  for (size_t slot = 0; slot < copy.operands.size(); ++slot) {
    const Expr*& operand = copy.operands[slot];
    const Expr* meant = subject != nullptr ? subject_copy : antecedent;
    if (subject != nullptr && operand != nullptr && operand->lacks_subject) {
      const Phrase& phrase = *expr->as<Application>()->phrase;
      const bool is_plain_operand =
          phrase.slots[slot].takes == Slot::Takes::Operand && operand->as<ListLiteral>() == nullptr;
      const Expr* earlier = is_plain_operand ? antecedent_within(*subject_copy) : nullptr;
      if (earlier != nullptr) meant = earlier;
      // In `the largest and the smallest of X`, the first phrase shares the second's operand.
      const bool comes_first = std::pair(operand->span.line, operand->span.column) <
                               std::pair(subject->span.line, subject->span.column);
      const bool is_list = subject->as<ListLiteral>() != nullptr && !subject->operands.empty();
      const Expr* shared = subject_of(is_list ? *subject_copy->operands.back() : *subject_copy);
      if (is_plain_operand && comes_first && shared != nullptr) meant = shared;
    }
    operand = operand == subject ? subject_copy : copy_into(program, operand, meant);
  }
  return &copy;
}

/// Whether a word was taken for an index, though no phrase of this reading declares one so.
bool has_stray_index(const Expr& root) {
  std::set<std::string> declared;
  std::set<std::string> used;
  for (std::vector pending{&root}; !pending.empty();) {
    const Expr& expr = *pending.back();
    pending.pop_back();
    if (const auto* name = expr.as<Name>(); name != nullptr && name->variable == kNone)
      used.insert(name->text);
    if (const auto* text = std::get_if<Text>(expr.as<Value>())) declared.insert(text->str());
    std::ranges::copy_if(expr.operands, std::back_inserter(pending), std::identity{});
  }
  return !std::ranges::includes(declared, used);
}

class SentenceReader {
 public:
  SentenceReader(std::span<const Term> terms, Level level, const Scope& scope, Program& program)
      : terms_(terms), level_(level), scope_(scope), program_(program) {}

  const Expr* with_known_names() {
    if (const Expr* expr = read(terms_, {scope_, program_})) return expr;
    binders_ = possible_binders(terms_);
    if (const Expr* expr =
            read(terms_, {.scope = scope_, .program = program_, .binders = binders_}))
      return expr;
    thesaurus_ = &Prelude::of(scope_.stdlib).thesaurus();
    loose_ = loosened(terms_, scope_, [this](const Term& word) {
      return scope_.variables.contains(word.text) ||
             (binders_.contains(word.text) && !thesaurus_->words().contains(word.keyword));
    });
    return read(loose_, freely());
  }

  const Expr* with_any_names() {
    return read(terms_, {.scope = scope_, .program = program_, .any_word_is_name = true});
  }

  /// The error for a sentence that cannot be read, from whichever of the exact and free readings
  /// got further.
  Diagnostic mismatch() {
    Attempt exact{.scope = scope_, .program = program_, .binders = binders_};
    Attempt free = freely();
    exact.records_obstacle = free.records_obstacle = true;
    Matcher(terms_, exact).whole(level_);
    Matcher(loose_, free).whole(level_);
    const auto place = [](const Attempt& attempt) {
      return std::pair(attempt.obstacle.span.line, attempt.obstacle.span.column);
    };
    // So many phrases have a common word that a list of what each expects would not help.
    constexpr size_t kMostExpected = 3;
    if (free.obstacle.expected.size() > kMostExpected)
      free.obstacle.expected = {"words that go on with the phrase"};
    return explain_mismatch(loose_, (place(free) > place(exact) ? free : exact).obstacle, scope_);
  }

 private:
  Attempt freely() const {
    return {.scope = scope_, .program = program_, .thesaurus = thesaurus_, .binders = binders_};
  }

  const Expr* read(std::span<const Term> terms, Attempt attempt) {
    const Expr* expr = Matcher(terms, attempt).whole(level_);
    if (expr == nullptr || (!attempt.any_word_is_name && has_stray_index(*expr))) return nullptr;
    return expr->lacks_subject ? nullptr : copy_into(program_, expr, nullptr);
  }

  std::span<const Term> terms_;
  Level level_;
  const Scope& scope_;
  Program& program_;
  std::set<std::string> binders_;
  const Thesaurus* thesaurus_ = nullptr;
  Terms loose_;
};

}  // namespace

const Expr* subject_of(const Expr& expr) {
  const auto* application = expr.as<Application>();
  if (application == nullptr || application->phrase->implied_slot != kNone) return nullptr;
  const Phrase& phrase = *application->phrase;
  for (int slot = 0; slot < std::ssize(expr.operands); ++slot) {
    const Expr* operand = expr.operands[slot];
    const Slot::Takes takes = phrase.slots[slot].takes;
    const bool holds_values = takes == Slot::Takes::Operand || takes == Slot::Takes::Place ||
                              takes == Slot::Takes::Comparison || takes == Slot::Takes::Condition;
    if (operand != nullptr && holds_values && !operand->lacks_subject &&
        operand->as<Value>() == nullptr) {
      return operand;
    }
  }
  return nullptr;
}

const Phrase* Scope::function_named(const Term& word) const {
  for (const Vocabulary* vocabulary : vocabularies) {
    if (const Phrase* function = vocabulary->function_named(word.text)) return function;
  }
  return built_in_vocabulary().function_named(word.keyword);
}

std::vector<const Vocabulary*> Scope::all_vocabularies() const {
  std::vector<const Vocabulary*> all = vocabularies;
  for (const Vocabulary* more : {&Prelude::of(stdlib).vocabulary(), &primitive_vocabulary()}) {
    if (std::ranges::count(all, more) == 0) all.insert(all.end() - 1, more);
  }
  return all;
}

const Expr* match(std::span<const Term> terms, Level level, const Scope& scope, Program& program) {
  SentenceReader reader(terms, level, scope, program);
  if (const Expr* expr = reader.with_known_names()) return expr;
  if (const Expr* expr = reader.with_any_names()) return expr;
  throw Failure(reader.mismatch());
}

bool can_match(std::span<const Term> terms, Level level, const Scope& scope) {
  Program scratch;
  try {
    return !terms.empty() &&
           SentenceReader(terms, level, scope, scratch).with_known_names() != nullptr;
  } catch (const Failure&) {
    return false;
  }
}

}  // namespace logos::frontend
