#include "driver/reports/difference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "ir/formats.h"

namespace logos {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double distance(const Tensor& found, const Tensor& expected, int64_t index) {
  if (expected.dtype() == DType::I64) {
    return found.int_at(index) == expected.int_at(index) ? 0 : kInfinity;
  }
  const double a = found.real_at(index);
  const double b = expected.real_at(index);
  // What is too large for float32 is rightly infinite there.
  if (a == static_cast<float>(b) && std::isinf(a)) return 0;
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) == std::isnan(b) ? 0 : kInfinity;
  return std::abs(a - b);
}

Difference worst_of(const Tensor& expected, double least_scale,
                    const std::function<double(int64_t index)>& error_at) {
  Difference worst;
  for (int64_t index = 0; index < expected.size(); ++index) {
    if (const double error = error_at(index); error > worst.error) worst = {error, index};
  }
  worst.error /= std::max(largest_magnitude(expected), least_scale);
  return worst;
}

/// From `x` to the nearest number that rounds to `found`, an F16 or a BF16.
double distance_to_rounding(double x, double found, DType format) {
  const int fraction_bits = format == DType::F16 ? 10 : 7;
  const int most_exponent = format == DType::F16 ? 15 : 127;
  if (!std::isfinite(x) || std::isnan(found)) return kInfinity;
  if (std::isinf(found)) found = std::copysign(std::ldexp(2, most_exponent), found);
  const int exponent = std::ilogb(std::min(std::abs(x), std::abs(found)));
  const double step = std::ldexp(1, std::max(exponent, 1 - most_exponent) - fraction_bits);
  return std::max(0.0, std::abs(x - found) - step / 2);
}

/// A block is rounded twice over: its step to an F16 scale, and each element to whole steps.
double distance_to_quants(const Tensor& found, const Tensor& unrounded, int64_t index) {
  constexpr double kLargestQuant = 127;
  const auto step_of = [&](const Tensor& tensor) {
    double largest = 0;
    for (int64_t item = index / kRun * kRun; item < (index / kRun + 1) * kRun; ++item) {
      const double value = std::abs(tensor.real_at(item));
      largest = std::isnan(value) ? kInfinity : std::max(largest, value);
    }
    return largest / kLargestQuant;
  };
  const double step = step_of(unrounded);
  const double scale = step_of(found);
  if (std::isinf(step) || std::isinf(scale)) return kInfinity;
  const double of_scale = kLargestQuant * distance_to_rounding(step, scale, DType::F16);
  if (scale == 0) return of_scale;
  const double quant = std::round(found.real_at(index) / scale);
  return std::max({of_scale, std::abs(found.real_at(index) - quant * scale),
                   std::abs(unrounded.real_at(index) - quant * step) - step / 2});
}

}  // namespace

double largest_magnitude(const Tensor& tensor) {
  double largest = std::numeric_limits<float>::min();
  for (int64_t index = 0; index < tensor.size(); ++index) {
    const double value = std::abs(tensor.real_at(index));
    if (value <= std::numeric_limits<float>::max()) largest = std::max(largest, value);
  }
  return largest;
}

Difference difference(const Tensor& found, const Tensor& expected, double least_scale) {
  return worst_of(expected, least_scale,
                  [&](int64_t index) { return distance(found, expected, index); });
}

Difference rounding_difference(const Tensor& found, const Tensor& unrounded, DType format,
                               double least_scale) {
  const Tensor rounded = unrounded.converted(format).converted(DType::F64);
  return worst_of(unrounded, least_scale, [&](int64_t index) {
    if (distance(found, rounded, index) == 0) return 0.0;
    if (format == DType::Bool) return distance(found, unrounded, index);
    return block_format(format) != nullptr
               ? distance_to_quants(found, unrounded, index)
               : distance_to_rounding(unrounded.real_at(index), found.real_at(index), format);
  });
}

}  // namespace logos
