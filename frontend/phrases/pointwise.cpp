// Functions of one number, and the phrases that apply to each item of a tensor.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "frontend/phrases/phrases.h"
#include "frontend/tracing/rewording.h"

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

/// A tensor's items stay Reals, which may be infinite.
Value whole_items(double (*round)(double), Builder& builder, const Value& x) {
  if (!holds_reals(x)) return x;
  const Value nearest = builder.map(Round, {x});
  const Value floor = builder.map(Subtract, {nearest, builder.map(Less, {x, nearest})});
  const Value ceiling = builder.map(Add, {nearest, builder.map(Less, {nearest, x})});
  if (round(0.5) == 0) return floor;
  if (round(-0.5) == 0) return ceiling;
  const Value is_half =
      builder.map(Equal, {builder.map(Abs, {builder.map(Subtract, {x, nearest})}), 0.5});
  return builder.map(
      Where, {is_half, builder.map(Where, {builder.map(Less, {x, 0.0}), floor, ceiling}), nearest});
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
  if (const Value& x = call.lazy("X"); is<TensorRef>(x) && !is_single(x) && !is_term(x))
    return whole_items(round, call.builder(), x);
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
  if (left == nullptr || !left->ends_in_attention) return;
  Diagnostic diagnostic = diagnose(Fault::ClauseOutOfPlace, call.operand("C").span, words);
  offer_enclosing(diagnostic, call.builder().sentence(), call.operand("X").span);
  throw Failure(std::move(diagnostic));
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
  Builder& builder = call.builder();
  const auto bound = [&](Call::SlotName slot) -> const Value& {
    return is_term(call.value("X")) || (builder.takes_gradients() && is_single(call.lazy(slot)))
               ? call.value(slot)
               : call.number(slot);
  };
  const Value& low = bound("LO");
  const Value& high = bound("HI");
  if (!is_term(call.value("X")) && is_number(low) && is_number(high) &&
      to_real(low) > to_real(high))
    call.fail_range("HI", "at least the lower bound");
  const Value x = call.tensor("X");
  if (!builder.takes_gradients() || !holds_reals(x))
    return builder.map(Min, {builder.map(Max, {x, low}), high});
  // At a bound the whole gradient passes, as in PyTorch, where a maximum's would be shared.
  const Value raised = builder.map(Where, {builder.map(Less, {x, low}), low, x});
  return builder.map(Where, {builder.map(Less, {high, raised}), high, raised});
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
  struct About {
    std::string_view name;
    std::string_view summary;
    std::string_view in_pytorch;
    char operand = 'X';
  };
  static constexpr auto kAbout = std::to_array<About>({
      {"relu", "X where it is positive, and 0 elsewhere.", "X.relu()"},
      {"sigmoid", "1 / (1 + exp(-X)).", "X.sigmoid()"},
      {"silu", "X times its sigmoid.", "F.silu(X)"},
      {"gelu", "GELU in its tanh approximation.", "F.gelu(X, approximate='tanh')"},
      {"softplus", "ln(1 + exp X).", "F.softplus(X)"},
      {"abs", "The absolute value.", "X.abs()"},
      {"erf", "The error function.", "X.erf()"},
      {"tanh", "The hyperbolic tangent.", "X.tanh()"},
      {"exp", "e to the power X.", "X.exp()"},
      {"expm1", "exp(X) - 1, accurate near 0.", "X.expm1()"},
      {"ln", "The natural logarithm.", "P.log()", 'P'},
      {"log1p", "ln(1 + X), accurate near 0.", "P.log1p()", 'P'},
      {"sqrt", "The square root.", "P.sqrt()", 'P'},
      {"sin", "The sine, of radians.", "X.sin()"},
      {"cos", "The cosine, of radians.", "X.cos()"},
  });
  vocabulary.start_subject("Functions of each item");
  for (const PointwiseInfo& unary : pointwise_functions()) {
    if (!unary.is_named) continue;
    const std::string name(unary.name);
    const auto meaning = [&unary](Call& call) { return apply(unary, call); };
    Phrase& words = vocabulary.add(name + " of <X>", meaning);
    Phrase& called = vocabulary.add(name + "(<X>)", meaning);
    const auto* about = std::ranges::find(kAbout, name, &About::name);
    if (about == kAbout.end()) continue;
    words.about(about->summary,
                fmt::format("{} of {} => {}", name, about->operand, about->in_pytorch));
    called.also(fmt::format("{}({}) => {}", name, about->operand, about->in_pytorch));
  }
  vocabulary.add("floor(<X?>)", [](Call& call) { return to_int(std::floor, call); })
      .about("The largest whole number that is not above X. A plain number gives an Int.",
             "floor(X) => X.floor()");
  vocabulary.add("ceil(<X?>)", [](Call& call) { return to_int(std::ceil, call); })
      .about("The smallest whole number that is not below X. A plain number gives an Int.",
             "ceil(X) => X.ceil()");
  vocabulary.add("round(<X?>)", [](Call& call) { return to_int(std::round, call); })
      .about("The nearest whole number, with halves away from zero. A plain number gives an Int.",
             "round(X) => (X + 0.5 * X.sign()).trunc()");

  vocabulary.start_subject("Arithmetic and comparisons");
  vocabulary.add("<A> hadamard <B>", Level::Product, hadamard)
      .about("Elementwise multiplication.", "X hadamard Y => X * Y");
  vocabulary.add("<X> scaled by <#C>", Level::Product, scaled)
      .about("X times one number.", "X scaled by 1 / 4 => X * 0.25");
  vocabulary.add("<X> capped at <#C>", Level::Product, capped)
      .about("Soft-capping: C tanh(X / C).", "X capped at 2 => 2 * (X / 2).tanh()");
  vocabulary.add("<X> shifted right by <#S>", Level::Product, shifted_right)
      .about("An arithmetic shift of the bits of Ints.",
             "Labels shifted right by 1 => Labels >> 1");
  vocabulary.add("<X> clamped between <#LO> and <#HI>", Level::Product, clamped)
      .about("X, but no less than LO and no more than HI.",
             "X clamped between -1 and 1 => X.clamp(-1, 1)");
  vocabulary.start_subject("Layers of a network");
  vocabulary.add("swiglu of <G> and <U>", swiglu)
      .about("silu(G) times U.", "swiglu of X and Y => F.silu(X) * Y");
  vocabulary.add("decay of <A> with bias <DT> rate <AL>", decay)
      .about("A recurrent layer's forget gate: exp(AL softplus(A + DT)).",
             "decay of X with bias B rate V => (V * F.softplus(X + B)).exp()");
  vocabulary.start_subject("Arithmetic and comparisons");
  vocabulary.add("<A?> where <*C> otherwise <B?>", Level::Choice, choose)
      .about("A where C is true or not 0, and B elsewhere.",
             "X where X > 0 otherwise Y => torch.where(X > 0, X, Y)");
}

}  // namespace logos::frontend
