// Rewrites a convolution, or any other sum of products over windows, as a matrix multiplication.
#pragma once

#include "fusion/layout/windows.h"

namespace logos::layout {

/// The result's last axes are those that only the matrix has, such as a convolution's output
/// channels. Returns nothing if there are none, or if a run-time size prevents the rewrite.
std::optional<Placed> multiply_windows(Placer& placer, const WindowedProduct& product,
                                       const Placed& windowed, const Placed& matrix,
                                       const Shape& result);

}  // namespace logos::layout
