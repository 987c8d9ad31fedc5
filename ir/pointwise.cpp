#include "ir/pointwise.h"

#include <algorithm>
#include <array>

namespace logos {

const PointwiseInfo& info(Pointwise function) {
  using enum Pointwise;
  static constexpr auto kTable = std::to_array<PointwiseInfo>({
      {.function = Add, .name = "add", .arity = 2, .keeps_int = true, .commutes = true},
      {.function = Subtract, .name = "subtract", .arity = 2, .keeps_int = true},
      {.function = Multiply, .name = "multiply", .arity = 2, .keeps_int = true, .commutes = true},
      {.function = Divide, .name = "divide", .arity = 2},
      {.function = Max, .name = "max", .arity = 2, .keeps_int = true, .commutes = true},
      {.function = Min, .name = "min", .arity = 2, .keeps_int = true, .commutes = true},
      {.function = Less, .name = "less", .arity = 2, .keeps_int = true, .compares = true},
      {.function = LessOrEqual,
       .name = "less_or_equal",
       .arity = 2,
       .keeps_int = true,
       .compares = true},
      {.function = Equal,
       .name = "equal",
       .arity = 2,
       .keeps_int = true,
       .commutes = true,
       .compares = true},
      {.function = NotEqual,
       .name = "not_equal",
       .arity = 2,
       .keeps_int = true,
       .commutes = true,
       .compares = true},
      {.function = Where, .name = "where", .arity = 3, .keeps_int = true},
      {.function = ShiftRight, .name = "shift_right", .arity = 2, .keeps_int = true},
      {.function = FloorDivide, .name = "floor_divide", .arity = 2, .keeps_int = true},
      {.function = Modulo, .name = "modulo", .arity = 2, .keeps_int = true},
      {.function = Power, .name = "power", .arity = 2},
      {.function = Cap, .name = "cap", .arity = 2},
      {.function = AddError, .name = "add_error", .arity = 2, .commutes = true},
      {.function = Negate, .name = "negate", .arity = 1, .keeps_int = true},
      {.function = Abs, .name = "abs", .arity = 1, .keeps_int = true},
      {.function = Relu, .name = "relu", .arity = 1, .keeps_int = true, .is_activation = true},
      {.function = Sigmoid, .name = "sigmoid", .arity = 1, .is_activation = true},
      {.function = Silu, .name = "silu", .arity = 1, .is_activation = true},
      {.function = Gelu, .name = "gelu", .arity = 1, .is_activation = true},
      {.function = Erf, .name = "erf", .arity = 1, .is_activation = true},
      {.function = Tanh, .name = "tanh", .arity = 1, .is_activation = true},
      {.function = Softplus, .name = "softplus", .arity = 1, .is_activation = true},
      {.function = Exp, .name = "exp", .arity = 1},
      {.function = Ln, .name = "ln", .arity = 1},
      {.function = Sqrt, .name = "sqrt", .arity = 1},
      {.function = Sin, .name = "sin", .arity = 1},
      {.function = Cos, .name = "cos", .arity = 1},
  });
  return *std::ranges::find(kTable, function, &PointwiseInfo::function);
}

}  // namespace logos
