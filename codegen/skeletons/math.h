// The pointwise functions in terms of primitives, defined once for all targets.
#pragma once

#include "codegen/skeletons/builder.h"

namespace logos::tile {

/// Coefficients from the highest power down.
Value polynomial(Value x, std::initializer_list<double> coefficients);

/// The operands are all Real or all Int, but for a choice's condition.
Value pointwise(Pointwise function, const std::vector<Value>& operands);

/// A Number or Map node, given its operands in their own element types.
Value apply_map(Builder& builder, const Node& node, std::vector<Value> operands);

/// The maximum of each row, as a column. A row that contains a NaN gives NaN.
Value row_maxima(Value tile);

}  // namespace logos::tile
