// Functions of one number, and the phrases that apply to each item of a tensor.
#include <cmath>
#include <limits>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

using enum Pointwise;

Value apply(const PointwiseInfo& unary, Call& call) {
  unary.keeps_int ? pass_on_truncation(call, unary.function) : call.take_as_real("X");
  const Value& x = call.value("X");
  if (is<TensorRef>(x) || !unary.takes_numbers) {
    return call.builder().map(unary.function, {call.tensor("X")});
  }
  if (is<Unknown>(x)) return x;
  if (unary.function != Abs || !is<int64_t>(x)) return unary.real({call.real("X")});
  if (call.integer("X") == std::numeric_limits<int64_t>::min()) call.fail(Fault::Overflow, "X", {});
  return std::abs(call.integer("X"));
}

/// Exactly, however large the Ints are. Rounding asks only how a fraction compares with a half.
int64_t rounded_quotient(double (*round)(double), int64_t dividend, int64_t divisor) {
  const auto magnitude = [](int64_t x) {
    return x < 0 ? -static_cast<uint64_t>(x) : static_cast<uint64_t>(x);
  };
  const uint64_t rest = magnitude(dividend % divisor);
  const double fraction = rest == 0 ? 0 : rest < magnitude(divisor) - rest ? 0.25 : 0.75;
  return dividend / divisor +
         static_cast<int64_t>(round((dividend < 0) == (divisor < 0) ? fraction : -fraction));
}

Value to_int(double (*round)(double), Call& call) {
  constexpr double kIntLimit = 0x1p63;
  if (call.operand("X").has_role(Role::Division)) {
    Call division(call.interpreter(), call.operand("X"));
    call.interpreter().note_as_real(division.expr(), std::nullopt);
    call.lazy("X") = division.phrase().meaning(division);
    const auto is_whole = [&](Call::SlotName slot) {
      return is<int64_t>(division.value(slot)) &&
             !call.interpreter().noted_as_real(division.operand(slot));
    };
    if (is_whole("A") && is_whole("B"))
      return rounded_quotient(round, division.integer("A"), division.integer("B"));
  }
  call.take_as_real("X");
  call.lazy("X") = call.interpreter().looked_at(call.lazy("X"));
  if (is<Unknown>(call.value("X")) || is<int64_t>(call.value("X"))) return call.value("X");
  const double whole = round(call.real("X"));
  if (whole >= -kIntLimit && whole < kIntLimit) return static_cast<int64_t>(whole);
  fail(Fault::Overflow, call.expr().span);
}

Value hadamard(Call& call) {
  call.check_repeats("A", "B");
  return map_slots(call, Multiply, {"A", "B"});
}

/// Straight after an attention, `words` would be taken for a clause, which acts on the scores.
void check_not_a_clause(Call& call, std::string_view words) {
  const auto* left = call.operand("X").as<Application>();
  if (left != nullptr && left->ends_in_attention)
    call.fail(Fault::ClauseOutOfPlace, "C", {}, words);
}

Value scaled(Call& call) {
  check_not_a_clause(call, "scaled by");
  return call.builder().map(
      Multiply, {call.tensor("X"), is_single(call.lazy("C")) ? call.lazy("C") : call.real("C")});
}

Value capped(Call& call) {
  check_not_a_clause(call, "capped at");
  if (call.real("C") == 0) call.fail_range("C", "other than 0");
  return call.builder().map(Cap, {call.tensor("X"), call.real("C")});
}

Value swiglu(Call& call) {
  call.check_repeats("G", "U");
  Builder& builder = call.builder();
  return builder.map(Multiply, {builder.map(Silu, {call.tensor("G")}), call.tensor("U")});
}

Value decay(Call& call) {
  call.check_repeats("A", "DT");
  call.check_repeats("A", "AL");
  call.check_repeats("DT", "AL");
  Builder& builder = call.builder();
  const TensorRef step = builder.map(Softplus, {map_slots(call, Add, {"A", "DT"})});
  return builder.map(Exp, {builder.map(Multiply, {step, call.tensor("AL")})});
}

Value shifted_right(Call& call) {
  constexpr int64_t kWidestShift = 63;
  const int64_t amount = call.integer("S", 0, kWidestShift);
  if (is<int64_t>(call.value("X"))) return call.integer("X") >> amount;
  return call.builder().map(ShiftRight, {call.int_tensor("X"), amount});
}

Value clamped(Call& call) {
  call.take_alike({"X", "LO", "HI"});
  if (is_term(call.value("X"))) {
    const TensorRef raised = call.builder().map(Max, {call.value("X"), call.value("LO")});
    return call.builder().map(Min, {raised, call.value("HI")});
  }
  if (to_real(call.number("LO")) > to_real(call.number("HI")))
    call.fail_range("HI", "at least the lower bound");
  Builder& builder = call.builder();
  return builder.map(Min,
                     {builder.map(Max, {call.tensor("X"), call.number("LO")}), call.number("HI")});
}

/// A Bool chooses one whole side, and only that side is evaluated.
Value choose(Call& call) {
  Interpreter& interpreter = call.interpreter();
  const auto is_numeric = [&](Call::SlotName slot) {
    return is<TensorRef>(call.value(slot)) || is_number(call.value(slot));
  };
  const bool chooses_other_things =
      is_single(call.value("C")) && !interpreter.is_in_formula() && !is_numeric("A");
  if (!is<TensorRef>(call.value("C")) || chooses_other_things) {
    const Call::SlotName side = call.truth("C") ? "A" : "B";
    Value chosen = call.lazy(side);
    interpreter.note_as_real(call.expr(), interpreter.noted_as_real(call.operand(side)));
    return chosen;
  }
  call.take_alike({"A", "B"});
  if (!is_term(call.value("C"))) {
    // Two plain numbers take the condition's kind, unless a Real could not hold them.
    constexpr double kExact = 0x1p24;
    const auto fits = [&](Call::SlotName slot) {
      return is_number(call.value(slot)) && std::abs(to_real(call.value(slot))) <= kExact;
    };
    if (holds_reals(call.value("C")) && fits("A") && fits("B")) {
      return call.builder().map(Where, {call.value("C"), call.real("A"), call.real("B")});
    }
    return map_slots(call, Where, {"C", "A", "B"});
  }
  if (interpreter.noted_as_real(call.operand("A")) ||
      interpreter.noted_as_real(call.operand("B"))) {
    interpreter.note_as_real(
        call.expr(),
        call.builder().map(
            Where, {call.value("C"), interpreter.as_real(call.operand("A"), call.value("A")),
                    interpreter.as_real(call.operand("B"), call.value("B"))}));
  }
  return call.builder().map(Where, {call.value("C"), call.value("A"), call.value("B")});
}

}  // namespace

void pass_on_truncation(Call& call, Pointwise function) {
  Interpreter& interpreter = call.interpreter();
  const std::optional<Value> exact = interpreter.noted_as_real(call.operand("X"));
  if (!exact) return;
  if (is<TensorRef>(*exact))
    return interpreter.note_as_real(call.expr(), call.builder().map(function, {*exact}));
  interpreter.note_as_real(call.expr(), info(function).real({to_real(*exact)}));
}

TensorRef map_slots(Call& call, Pointwise function, const std::vector<Call::SlotName>& slots) {
  std::vector<Value> operands;
  std::vector<Call::SlotName> tensors;
  for (const Call::SlotName slot : slots) {
    const Value& operand = call.known(slot);
    if (is<TensorRef>(operand)) {
      for (const Call::SlotName earlier : tensors) call.check_repeats(earlier, slot);
      tensors.push_back(slot);
    } else if (!is_number(operand)) {
      call.fail_type(slot, "a tensor or a number");
    }
    operands.push_back(operand);
  }
  return call.builder().map(function, operands);
}

void add_pointwise_phrases(Vocabulary& vocabulary) {
  for (const PointwiseInfo& unary : pointwise_functions()) {
    if (!unary.is_named) continue;
    const std::string name(unary.name);
    const auto meaning = [&unary](Call& call) { return apply(unary, call); };
    vocabulary.add(name + " of <X>", meaning);
    vocabulary.add(name + "(<X>)", meaning);
  }
  vocabulary.add("floor(<X?>)", [](Call& call) { return to_int(std::floor, call); });
  vocabulary.add("ceil(<X?>)", [](Call& call) { return to_int(std::ceil, call); });
  vocabulary.add("round(<X?>)", [](Call& call) { return to_int(std::round, call); });

  vocabulary.add("<A> hadamard <B>", Level::Product, hadamard);
  vocabulary.add("<X> scaled by <#C>", Level::Product, scaled);
  vocabulary.add("<X> capped at <#C>", Level::Product, capped);
  vocabulary.add("<X> shifted right by <#S>", Level::Product, shifted_right);
  vocabulary.add("<X> clamped between <#LO> and <#HI>", Level::Product, clamped);
  vocabulary.add("swiglu of <G> and <U>", swiglu);
  vocabulary.add("decay of <A> with bias <DT> rate <AL>", decay);
  vocabulary.add("<A?> where <*C> otherwise <B?>", Level::Choice, choose);
}

}  // namespace logos::frontend
