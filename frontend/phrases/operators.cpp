// Arithmetic, comparison and logic, in symbols and in words, on scalars and on tensors.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <compare>
#include <functional>
#include <ranges>

#include "frontend/limits.h"
#include "frontend/phrases/phrases.h"
#include "frontend/tracing/rewording.h"
#include "frontend/tracing/terms.h"

namespace logos::frontend {
namespace {

/// It is nullopt after an overflow.
using IntResult = std::optional<int64_t>;

IntResult checked_add(int64_t a, int64_t b) {
  return __builtin_add_overflow(a, b, &a) ? IntResult{} : a;
}
IntResult checked_subtract(int64_t a, int64_t b) {
  return __builtin_sub_overflow(a, b, &a) ? IntResult{} : a;
}
IntResult checked_multiply(int64_t a, int64_t b) {
  return __builtin_mul_overflow(a, b, &a) ? IntResult{} : a;
}
IntResult checked_divide(int64_t a, int64_t b) { return b == -1 ? checked_subtract(0, a) : a / b; }
IntResult checked_remainder(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

IntResult checked_floor_divide(int64_t a, int64_t b) {
  const IntResult quotient = checked_divide(a, b);
  return quotient && *quotient * b != a && (a < 0) != (b < 0) ? *quotient - 1 : quotient;
}

IntResult checked_power(int64_t base, int64_t exponent) {
  if (exponent == 0) return 1;
  const IntResult half = checked_power(base, exponent / 2);
  const IntResult square = half ? checked_multiply(*half, *half) : half;
  return square && exponent % 2 == 1 ? checked_multiply(*square, base) : square;
}

struct Arithmetic {
  Pointwise on_tensors;
  IntResult (*on_ints)(int64_t, int64_t);
  double (*on_reals)(double, double);
  bool divides = false;
};

constexpr Arithmetic kAdd{Pointwise::Add, checked_add, [](double a, double b) { return a + b; }};
constexpr Arithmetic kSubtract{Pointwise::Subtract, checked_subtract,
                               [](double a, double b) { return a - b; }};
constexpr Arithmetic kMultiply{Pointwise::Multiply, checked_multiply,
                               [](double a, double b) { return a * b; }};
constexpr Arithmetic kDivide{Pointwise::Divide, checked_divide,
                             [](double a, double b) { return a / b; }, true};
constexpr Arithmetic kFloorDivide{Pointwise::FloorDivide, checked_floor_divide,
                                  [](double a, double b) { return std::floor(a / b); }, true};
constexpr Arithmetic kRemainder{Pointwise::Modulo, checked_remainder,
                                [](double a, double b) { return std::fmod(a, b); }, true};
constexpr Arithmetic kPower{Pointwise::Power, checked_power,
                            [](double a, double b) { return std::pow(a, b); }};
constexpr Arithmetic kLarger{Pointwise::Max,
                             [](int64_t a, int64_t b) -> IntResult { return std::max(a, b); },
                             [](double a, double b) { return a > b || std::isnan(a) ? a : b; }};
constexpr Arithmetic kSmaller{Pointwise::Min,
                              [](int64_t a, int64_t b) -> IntResult { return std::min(a, b); },
                              [](double a, double b) { return a < b || std::isnan(a) ? a : b; }};

bool has_tensor(Call& call) {
  return is<TensorRef>(call.value("A")) || is<TensorRef>(call.value("B"));
}

std::optional<Value> unknown_operand(Call& call) {
  if (is<Unknown>(call.value("A"))) return call.value("A");
  return is<Unknown>(call.value("B")) ? std::optional(call.value("B")) : std::nullopt;
}

[[noreturn]] void fail_operands(Call& call) {
  const Value& left = call.known("A");
  const Value& right = call.known("B");
  fail(Fault::WrongOperands, call.expr().span, call.phrase().form, call.builder().describe(left),
       call.builder().describe(right));
}

int64_t without_overflow(IntResult result, const Call& call) {
  if (!result) fail(Fault::Overflow, call.expr().span);
  return *result;
}

/// In `X scaled by 2 plus 1`, the 1 could be added to either.
void check_unambiguous(Call& call) {
  const auto* left = call.operand("A").as<Application>();
  const bool trails = left != nullptr && left->ends_in_number && call.phrase().is_infix();
  if (!trails || is<TensorRef>(call.value("B"))) return;
  Diagnostic diagnostic = diagnose(Fault::Ambiguous, call.operand("B").span);
  const Expr* last = &call.operand("A");
  offer_enclosing(diagnostic, call.builder().sentence(), last->span);
  while (last->as<Application>() != nullptr && last->as<Application>()->ends_in_number)
    last = *std::ranges::find_if(last->operands | std::views::reverse, std::identity{});
  offer_enclosing(diagnostic, call.builder().sentence(), covering(last->span, call.expr().span));
  throw Failure(std::move(diagnostic));
}

/// Within a formula `/` by a fixed Int is as it is for scalars. Otherwise it gives Reals.
bool divides_ints(Pointwise function, Call& call) {
  if (function != Pointwise::Divide)
    return function == Pointwise::FloorDivide || function == Pointwise::Modulo;
  const Value& left = call.value("A");
  const Value& right = call.value("B");
  return is_term(left) && holds_ints(left) && is<int64_t>(right);
}

Value divide_ints(Pointwise function, Call& call) {
  using enum Pointwise;
  const Value& x = call.value("A");
  if (function == FloorDivide && !is_term(x) && (holds_reals(x) || holds_reals(call.value("B")))) {
    const Value quotient = map_slots(call, Divide, {"A", "B"});
    const Value nearest = call.builder().map(Round, {quotient});
    return call.builder().map(Subtract, {nearest, call.builder().map(Less, {quotient, nearest})});
  }
  if (function == Modulo && !is_term(x) && (holds_reals(x) || is<TensorRef>(call.value("B")))) {
    Diagnostic diagnostic =
        diagnose(Fault::TwoReadings, call.expr().span,
                 "a remainder has the dividend's sign in LOGOS, and the divisor's in NumPy");
    for (const char* words : {"the remainder of {} divided by {}", "the fmod of {} and {}"}) {
      offer(diagnostic, call.builder().sentence(), call.expr().span,
            '(' +
                fmt::format(fmt::runtime(words), text_at(call.operand("A").span),
                            text_at(call.operand("B").span)) +
                ')');
    }
    throw Failure(std::move(diagnostic));
  }
  if (!holds_ints(x) || !is<int64_t>(call.value("B"))) fail_operands(call);
  const int64_t divisor = call.count("B");
  Builder& builder = call.builder();
  const TensorRef floored = builder.map(function == Divide ? FloorDivide : function, {x, divisor});
  if (function == FloorDivide || (is_term(x) && term_of(x, call.expr().span)->interval.low >= 0)) {
    return floored;
  }
  // The others round towards zero, which differs only for a negative x that leaves a remainder.
  const Value rest = function == Modulo ? floored : builder.map(Modulo, {x, divisor});
  const Value differs =
      builder.map(Min, {builder.map(Less, {x, int64_t{0}}), builder.map(Less, {int64_t{0}, rest})});
  if (function == Divide) return builder.map(Add, {floored, differs});
  return builder.map(Where, {differs, builder.map(Subtract, {rest, divisor}), rest});
}

/// If the slots A and B hold Ints that a division has truncated, or this one does, notes what the
/// same arithmetic gives in Reals.
void note_truncation(const Arithmetic& arithmetic, Call& call) {
  Interpreter& interpreter = call.interpreter();
  const std::optional<Value> exact_left = interpreter.noted_as_real(call.operand("A"));
  const std::optional<Value> exact_right = interpreter.noted_as_real(call.operand("B"));
  const Value& left = exact_left ? *exact_left : call.value("A");
  const Value& right = exact_right ? *exact_right : call.value("B");
  const Pointwise function = arithmetic.on_tensors;
  // These two ask for whole numbers.
  if (function == Pointwise::FloorDivide || function == Pointwise::Modulo) return;
  const bool truncates =
      function == Pointwise::Divide &&
      (!is<int64_t>(left) || !is<int64_t>(right) ||
       checked_remainder(std::get<int64_t>(left), std::get<int64_t>(right)) != 0);
  if (!exact_left && !exact_right && !truncates) return;
  if (is_number(left) && is_number(right)) {
    interpreter.note_as_real(call.expr(), arithmetic.on_reals(to_real(left), to_real(right)));
  } else if (is_term(left) || is_term(right)) {
    interpreter.note_as_real(call.expr(),
                             map_terms(function, {left, right}, call.expr().span, Kind::Real));
  } else {
    interpreter.note_as_real(call.expr(), call.builder().map(function, {left, right}));
  }
}

Value apply(const Arithmetic& arithmetic, Call& call) {
  call.take_alike({"A", "B"});
  if (has_tensor(call)) {
    check_unambiguous(call);
    if (holds_ints(call.value("A")) && holds_ints(call.value("B"))) {
      if (is_term(call.value("A")) || is_term(call.value("B"))) {
        note_truncation(arithmetic, call);
      } else if (!info(arithmetic.on_tensors).keeps_int) {
        for (const Call::SlotName slot : {"A", "B"}) call.take_as_real(slot);
      } else {
        if (is<TensorRef>(call.value("A")) && is<TensorRef>(call.value("B")))
          call.check_repeats("A", "B");
        note_truncation(arithmetic, call);
      }
    }
    if (divides_ints(arithmetic.on_tensors, call)) return divide_ints(arithmetic.on_tensors, call);
    return map_slots(call, arithmetic.on_tensors, {"A", "B"});
  }
  if (auto unknown = unknown_operand(call)) return *unknown;
  const Value& left = call.value("A");
  const Value& right = call.value("B");
  if (!is_number(left) || !is_number(right)) fail_operands(call);
  if (arithmetic.divides && to_real(right) == 0) call.fail(Fault::DivisionByZero, "B", {});
  if (is<int64_t>(left) && is<int64_t>(right)) {
    note_truncation(arithmetic, call);
    return without_overflow(arithmetic.on_ints(std::get<int64_t>(left), std::get<int64_t>(right)),
                            call);
  }
  return arithmetic.on_reals(to_real(left), to_real(right));
}

/// `times` may mean elementwise or matrix multiplication. The shapes decide, and if both fit it is
/// refused.
Value times(Call& call) {
  const auto is_whole = [](const Value& value) { return is<TensorRef>(value) && !is_term(value); };
  if (!is_whole(call.value("A")) || !is_whole(call.value("B"))) return apply(kMultiply, call);
  const TensorType& left = call.tensor("A")->type;
  const TensorType& right = call.tensor("B")->type;
  const Extent& inner = right.from_end(std::min(right.rank(), 2));
  if (std::min(left.rank(), right.rank()) == 0 || std::max(left.rank(), right.rank()) == 1 ||
      left.from_end(1) != inner || inner.size == 1) {
    return apply(kMultiply, call);
  }
  if (!common_shape(aligned({call.value("A"), call.value("B")}))) {
    const Phrase& matmul = *built_in_vocabulary().phrases_at("matmul").front();
    Call product = call.as_phrase(matmul);
    return matmul.meaning(product);
  }
  // Multiplying a tensor by a reduction's result is taken to be elementwise.
  if (call.application().says_items || call.tensor("B")->with_all_axes)
    return apply(kMultiply, call);
  Diagnostic diagnostic =
      diagnose(Fault::TwoReadings, call.expr().span,
               "these shapes allow a matrix multiplication and an elementwise one");
  for (const char* words : {"matmul", "*"})
    offer_operator(diagnostic, call.builder().sentence(), call.expr(), words);
  throw Failure(std::move(diagnostic));
}

/// A run-time Int in `moved`, plus or minus a fixed one.
Value shifted(Call& call, Call::SlotName moved, Call::SlotName by, int64_t sign) {
  Position position = std::get<RunTimeInt>(call.value(moved)).value;
  position.offset += sign * call.integer(by, -limit::kCount, limit::kCount);
  if (std::abs(position.offset) > limit::kCount) {
    fail(Fault::PastLimit, call.expr().span, limit::kCount, "added to a run-time number");
  }
  return RunTimeInt{position};
}

/// By repeated squaring, for an exponent of at least 1.
Value product_of_factors(Builder& builder, const Value& base, int64_t exponent) {
  if (exponent == 1) return base;
  const Value half = product_of_factors(builder, base, exponent / 2);
  const Value square = builder.map(Pointwise::Multiply, {half, half});
  return exponent % 2 == 0 ? square : builder.map(Pointwise::Multiply, {square, base});
}

Value power(Call& call) {
  // Up to this exponent, repeated multiplication is as accurate as `pow`, and far cheaper.
  constexpr double kMostFactors = 4;
  if (is<TensorRef>(call.value("A"))) call.take_as_real("B");
  call.take_alike({"A", "B"});
  const Value& base = call.value("A");
  const Value& exponent = call.value("B");
  if (is_number(base) && is_number(exponent) && to_real(exponent) < 0) {
    if (call.real("A") == 0) call.fail(Fault::DivisionByZero, "A", {});
    return std::pow(call.real("A"), call.real("B"));
  }
  if (!is<TensorRef>(base) || !is_number(exponent)) return apply(kPower, call);
  const double count = to_real(exponent);
  const bool is_product =
      count == std::round(count) && count >= 1 &&
      (holds_reals(base) ? count <= kMostFactors : is<int64_t>(exponent) && count <= limit::kCount);
  if (count == -1) return call.builder().map(Pointwise::Divide, {1.0, base});
  if (!is_product) return apply(kPower, call);
  if (is_term(base)) note_truncation(kPower, call);
  return product_of_factors(call.builder(), base, static_cast<int64_t>(count));
}

Value negate(Call& call) {
  const Value& value = call.value("X");
  pass_on_truncation(call, Pointwise::Negate);
  if (is<TensorRef>(value)) return map_slots(call, Pointwise::Negate, {"X"});
  if (is<Unknown>(value)) return value;
  if (!is<int64_t>(value)) return -call.real("X");
  return without_overflow(checked_subtract(0, std::get<int64_t>(value)), call);
}

std::partial_ordering order_of_numbers(const Value& left, const Value& right) {
  if (is<int64_t>(left) && is<int64_t>(right)) {
    return std::get<int64_t>(left) <=> std::get<int64_t>(right);
  }
  return to_real(left) <=> to_real(right);
}

struct Comparison {
  std::string_view symbol;
  std::string_view words;
  std::string_view summary;
  Pointwise function;
  bool swaps = false;
};

Value compare(const Comparison& comparison, Call& call) {
  call.take_alike({"A", "B"});
  if (has_tensor(call)) {
    if (is<TensorRef>(call.value("A")) && is<TensorRef>(call.value("B")))
      call.check_repeats("A", "B");
    std::vector<Value> operands;
    for (const Call::SlotName slot : {"A", "B"}) {
      if (is<bool>(call.value(slot))) call.lazy(slot) = int64_t{call.truth(slot)};
      operands.push_back(is<TensorRef>(call.value(slot)) ? call.value(slot) : call.number(slot));
    }
    if (comparison.swaps) std::swap(operands[0], operands[1]);
    return call.builder().map(comparison.function, operands);
  }
  if (auto unknown = unknown_operand(call)) return *unknown;
  const Value& left = call.known(comparison.swaps ? "B" : "A");
  const Value& right = call.known(comparison.swaps ? "A" : "B");
  const bool are_numbers = is_number(left) && is_number(right);
  if (!are_numbers && left.index() != right.index()) fail_operands(call);
  if (comparison.function == Pointwise::Equal) return are_equal(left, right);
  if (comparison.function == Pointwise::NotEqual) return !are_equal(left, right);
  if (!are_numbers && !is<Text>(left)) fail_operands(call);
  const std::partial_ordering order =
      are_numbers ? order_of_numbers(left, right)
                  : std::get<Text>(left).str() <=> std::get<Text>(right).str();
  return comparison.function == Pointwise::Less ? order < 0 : order <= 0;
}

/// Only a name or a comparison counts, so that `the median of X and Y` is not taken for logic.
bool is_mask(Call& call, Call::SlotName slot) {
  const auto* application = call.operand(slot).as<Application>();
  const bool is_plain = application == nullptr || application->is_enclosed ||
                        application->phrase->level <= Level::Comparison;
  const Value& value = call.lazy(slot);
  return is_plain && is<TensorRef>(value) && !is_term(value) && !is_single(value);
}

/// The right side is evaluated only if the left is not `decisive`.
Value connect(bool decisive, Call& call) {
  if (is_mask(call, "A") && is_mask(call, "B")) {
    call.check_repeats("A", "B");
    Builder& builder = call.builder();
    return builder.map(decisive ? Pointwise::Max : Pointwise::Min,
                       {builder.map(Pointwise::NotEqual, {call.value("A"), int64_t{0}}),
                        builder.map(Pointwise::NotEqual, {call.value("B"), int64_t{0}})});
  }
  if (is_single(call.lazy("A")) && call.interpreter().is_in_formula())
    call.lazy("A") = truth_term(call.lazy("A"), call.expr().span);
  if (is_term(call.value("A"))) {
    const Span& span = call.expr().span;
    if (!is_term(call.value("B"))) call.truth("B");
    return map_terms(decisive ? Pointwise::Max : Pointwise::Min,
                     {truth_term(call.value("A"), span), truth_term(call.value("B"), span)}, span);
  }
  if (!is<Unknown>(call.value("A")) && call.truth("A") == decisive) return decisive;
  if (auto unknown = unknown_operand(call)) return *unknown;
  if (is_term(call.value("B"))) return truth_term(call.value("B"), call.expr().span);
  return call.truth("B");
}

void add_arithmetic(Vocabulary& vocabulary) {
  const auto of = [](const Arithmetic& arithmetic) {
    return [&arithmetic](Call& call) { return apply(arithmetic, call); };
  };
  vocabulary.start_subject("Arithmetic and comparisons");
  vocabulary.add("<A> + <B>", Level::Sum, add_values)
      .about("Elementwise addition. It also joins texts.", "X + U => X + U");
  vocabulary.add("<A> plus <B>", Level::Sum, add_values).also("X plus Y => X + Y");
  vocabulary.add("<A> - <B>", Level::Sum, subtract_values)
      .about("Elementwise subtraction.", "X - C => X - C");
  vocabulary.add("<A> minus <B>", Level::Sum, subtract_values).also("X minus Y => X - Y");
  vocabulary.add("<A> * <B>", Level::Product, of(kMultiply))
      .about("Elementwise multiplication.", "X * Y => X * Y");
  vocabulary.add("<A> times <B>", Level::Product, times)
      .about(
          "Elementwise or matrix multiplication, whichever the shapes allow. If they allow both, "
          "it is refused.",
          "X times 3 => X * 3");
  vocabulary.add("<A> / <B>", Level::Product, of(kDivide))
      .about("The quotient. Of two plain Ints it is truncated, unless a Real is needed.",
             "X / P => X / P")
      .role = Role::Division;
  vocabulary.add("<A> divided by <B>", Level::Product, of(kDivide))
      .also("X divided by 4 => X / 4")
      .role = Role::Division;
  vocabulary.add("<A> // <B>", Level::Product, of(kFloorDivide))
      .about("The quotient, rounded down.", "Labels // 2 => Labels // 2");
  vocabulary.add("<A> % <B>", Level::Product, of(kRemainder))
      .about("The remainder, with the dividend's sign.", "Labels % 3 => Labels.fmod(3)");
  vocabulary.add("<A> mod|modulo <B>", Level::Product, of(kRemainder))
      .also("Labels mod 2 => Labels.fmod(2)");
  vocabulary.add("<A> ** <B>", Level::Power, power)
      .about("A to the power B, elementwise.", "X ** 2 => X ** 2");
  vocabulary.add("pow(<A>, <B>)", power).also("pow(P, Y) => P.pow(Y)");
  vocabulary.add("- <X>", Level::Sign, negate).about("X with the opposite sign.", "-X => -X");
  vocabulary.add("max(<A>, <B>)", of(kLarger))
      .about("The larger of each pair of items.", "max(X, Y) => torch.maximum(X, Y)");
  vocabulary.add("the larger of <A> and <B>", of(kLarger))
      .also("the larger of X and 0.5 => X.clamp(min=0.5)");
  vocabulary.add("min(<A>, <B>)", of(kSmaller))
      .about("The smaller of each pair of items.", "min(X, Y) => torch.minimum(X, Y)");
  vocabulary.add("the smaller of <A> and <B>", of(kSmaller))
      .also("the smaller of X and 0.5 => X.clamp(max=0.5)");
}

}  // namespace

Value add_values(Call& call) {
  const Value& left = call.value("A");
  const Value& right = call.value("B");
  if (is<RunTimeInt>(left)) return shifted(call, "A", "B", 1);
  if (is<RunTimeInt>(right)) return shifted(call, "B", "A", 1);
  if (!is<Text>(left) || !is<Text>(right)) return apply(kAdd, call);
  check_text_size(call.text("A").size() + call.text("B").size(), call.expr().span);
  return call.text("A") + call.text("B");
}

Value subtract_values(Call& call) {
  return is<RunTimeInt>(call.value("A")) ? shifted(call, "A", "B", -1) : apply(kSubtract, call);
}

bool are_equal(const Value& left, const Value& right) {
  if (is_number(left) && is_number(right)) return order_of_numbers(left, right) == 0;
  if (left.index() != right.index()) return false;
  if (is<bool>(left)) return std::get<bool>(left) == std::get<bool>(right);
  if (is<Text>(left)) return std::get<Text>(left).str() == std::get<Text>(right).str();
  if (is<RunTimeInt>(left))
    return std::get<RunTimeInt>(left).value == std::get<RunTimeInt>(right).value;
  if (is<TensorRef>(left)) return std::get<TensorRef>(left) == std::get<TensorRef>(right);
  return is<ListRef>(left) && std::ranges::equal(std::get<ListRef>(left)->items(),
                                                 std::get<ListRef>(right)->items(), are_equal);
}

void add_operators(Vocabulary& vocabulary) {
  add_arithmetic(vocabulary);

  static constexpr auto kComparisons = std::to_array<Comparison>({
      {"<A> == <B>", "<A> equals <B>", "Whether A equals B. Tensors give 1 or 0 for each item.",
       Pointwise::Equal},
      {"<A> !=|≠ <B>", "<A> is not [equal to] <B>", "Whether A differs from B.",
       Pointwise::NotEqual},
      {"<A> < <B>", "<A> is less than <B>", "Whether A is below B.", Pointwise::Less},
      {"<A> <=|≤ <B>", "<A> is at most <B>", "Whether A is below B or equal to it.",
       Pointwise::LessOrEqual},
      {"<A> > <B>", "<A> is greater than <B>", "Whether A is above B.", Pointwise::Less, true},
      {"<A> >=|≥ <B>", "<A> is at least <B>", "Whether A is above B or equal to it.",
       Pointwise::LessOrEqual, true},
  });
  for (const Comparison& comparison : kComparisons) {
    const auto meaning = [&](Call& call) { return compare(comparison, call); };
    // An example is the form itself, with X and Y for its slots. Python has the same symbols.
    const auto of_tensors = [](const Phrase& phrase) {
      std::string words = phrase.form.substr(1, phrase.form.size() - 2);
      std::erase_if(words, [](char letter) { return letter == '[' || letter == ']'; });
      return 'X' + words + 'Y';
    };
    Phrase& symbol = vocabulary.add(comparison.symbol, Level::Comparison, meaning);
    Phrase& words = vocabulary.add(comparison.words, Level::Comparison, meaning);
    const std::string value = " => " + of_tensors(symbol);
    symbol.about(comparison.summary, of_tensors(symbol) + value);
    words.also(of_tensors(words) + value);
  }
  vocabulary
      .add("<A> is [equal to] <B>", Level::Comparison,
           [](Call& call) { return compare(kComparisons[0], call); })
      .about("The same as `==`.", "Mask is 1 => Mask == 1");

  vocabulary.add("<A> and <B?>", Level::And, [](Call& call) { return connect(false, call); })
      .about("Whether both hold. After a false Bool, B is not evaluated.",
             "X > 0 and Y > 0 => torch.logical_and(X > 0, Y > 0)");
  vocabulary.add("<A> or <B?>", Level::Or, [](Call& call) { return connect(true, call); })
      .about("Whether either holds. After a true Bool, B is not evaluated.",
             "X > 0 or Y > 0 => torch.logical_or(X > 0, Y > 0)");
  vocabulary
      .add("not <A>", Level::Not,
           [](Call& call) -> Value {
             if (is<TensorRef>(call.value("A")) && !is_single(call.value("A")))
               return call.builder().map(Pointwise::Equal, {call.value("A"), int64_t{0}});
             return is<Unknown>(call.value("A")) ? call.value("A") : !call.truth("A");
           })
      .about("Whether A is false, or 0.", "not Mask => Mask.logical_not()");
}

}  // namespace logos::frontend
