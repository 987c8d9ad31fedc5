// How far a target's tensor is from the reference's.
#pragma once

#include "ir/tensor.h"

namespace logos {

/// The element at which two tensors differ most, as a share of the expected one's largest.
struct Difference {
  double error = 0;
  int64_t index = 0;
};

/// Of the elements that float32 can hold.
double largest_magnitude(const Tensor& tensor);

/// The share is of `least_scale` where that is larger.
Difference difference(const Tensor& found, const Tensor& expected, double least_scale = 0);

/// How far the elements of `unrounded` would have to move for `found` to be their rounding to F16,
/// BF16 or Q8_0. One that lies at a tie may go either way for nothing; no other may.
Difference rounding_difference(const Tensor& found, const Tensor& unrounded, DType format,
                               double least_scale = 0);

}  // namespace logos
