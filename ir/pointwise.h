// The functions that a Map node applies to each element.
#pragma once

#include <cstdint>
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
  ShiftRight,   ///< Int only, arithmetic, by a Number from 0 to 63.
  FloorDivide,  ///< Int only, by a positive Number.
  Modulo,       ///< What FloorDivide leaves, which is never negative.
  Power,        ///< exp(b ln a), for a > 0.
  Cap,          ///< (x, c): c tanh(x / c).
  AddError,     ///< (a, b): exactly what rounding took from a + b.
  Negate,
  Abs,
  Relu,
  Sigmoid,
  Silu,
  Gelu,  ///< The tanh form.
  Erf,
  Tanh,
  Softplus,
  Exp,
  Ln,
  Sqrt,
  Sin,
  Cos,
};

struct PointwiseInfo {
  Pointwise function;
  std::string_view name;
  int arity;
  bool keeps_int = false;  ///< Gives Int when all its operands are Int; otherwise it gives Real.
  bool commutes = false;
  bool is_activation = false;
  bool compares = false;  ///< Gives only 1 or 0.
};

const PointwiseInfo& info(Pointwise function);

}  // namespace logos
