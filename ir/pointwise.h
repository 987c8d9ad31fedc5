// The pointwise functions, which a Map node applies to each element.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace logos {

enum class Pointwise : uint8_t {
  Add,
  Subtract,
  Multiply,
  Divide,
  Max,  ///< NaN if either side is; so are Min and Relu.
  Min,
  Less,  ///< Comparisons give 1 or 0.
  LessOrEqual,
  Equal,
  NotEqual,
  Where,        ///< (condition, a, b): a where the condition is not 0, otherwise b.
  ShiftRight,   ///< Int only, arithmetic. An amount that is not from 0 to 63 counts as 63.
  FloorDivide,  ///< Int only, by a positive Number.
  Modulo,       ///< The remainder of FloorDivide, which is never negative.
  Quotient,     ///< Int only, by any Int, cut towards zero. Dividing by 0 gives 0.
  BitAnd,       ///< Int only.
  Fmod,         ///< Real only. As C's fmod, and so exact.
  Power,        ///< As C's pow.
  Cap,          ///< (x, c): c tanh(x / c).
  AddError,     ///< (a, b): the exact rounding error of a + b.
  Negate,
  Abs,
  Round,  ///< To the nearest whole Real, with ties to even.
  ToInt,  ///< See `truncated`.
  Relu,
  Sigmoid,
  Silu,
  Gelu,  ///< The tanh form.
  Erf,
  Tanh,
  Softplus,
  Exp,
  Expm1,
  Ln,
  Log1p,
  Sqrt,
  Sin,
  Cos,
};

/// The operands of one item. Those past the function's arity are 0.
template <class Number>
struct Scalars {
  Number a{};
  Number b{};
  Number c{};
};

struct PointwiseInfo {
  Pointwise function;
  std::string_view name;
  int arity;

  /// The reference value for each kind, or null for a kind that the function never gives. Kernels
  /// have their own formulas in codegen/skeletons/math.cpp, which the tests compare with these.
  double (*real)(Scalars<double>);
  int64_t (*integer)(Scalars<int64_t>);

  bool keeps_int;  ///< Gives Int when all its operands are Int; otherwise it gives Real.
  bool commutes;
  bool compares;  ///< Gives only 1 or 0.
  bool is_activation;
  bool is_slow;        ///< It takes tens of instructions.
  bool is_named;       ///< A program can write `name of X` or `name(X)`.
  bool takes_numbers;  ///< That X may be a plain number, as well as a tensor.
};

/// How many leading operands do not affect the result's kind, such as Where's condition.
constexpr size_t conditions_of(Pointwise function) {
  return function == Pointwise::Where || function == Pointwise::ToInt ? 1 : 0;
}

/// Rounds towards zero. NaN gives 0, and a value out of range saturates.
int64_t truncated(double x);

std::span<const PointwiseInfo> pointwise_functions();
const PointwiseInfo& info(Pointwise function);

}  // namespace logos
