// Float64 helpers that the ops' `evaluate` functions share.
#pragma once

#include <array>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "ir/ops/definition.h"

namespace logos::reference {

using Operands = std::span<const Tensor>;
using Vector = std::vector<double>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline DType widest(Kind kind) { return kind == Kind::Int ? DType::I64 : DType::F64; }

/// One item. An Int sets both fields. A Real's `integer` is 1 unless it is 0, for use as a
/// condition.
struct Number {
  double real = 0;
  int64_t integer = real != 0 ? 1 : 0;

  static Number of(int64_t value) { return {static_cast<double>(value), value}; }
};

Number number_at(const Tensor& x, int64_t index);
void set_number(Tensor& x, int64_t index, Number value);
Number apply(const PointwiseInfo& function, Kind kind, const std::array<Number, 3>& operands);

inline Number identity_of(op::Reduction reduction) {
  return reduction == op::Reduction::Sum ? Number{} : Number{-kInfinity, INT64_MIN};
}

/// Returns row-major strides, with 0 for an axis of length 1, so that it broadcasts.
std::vector<int64_t> strides_in(std::span<const int64_t> shape);

inline int64_t offset_of(std::span<const int64_t> place, std::span<const int64_t> strides) {
  return std::inner_product(place.begin(), place.end(), strides.begin(), int64_t{0});
}

/// Gives `visit` the flat index and the place, from 0, of every `step`th item along the last axis.
void for_each_place(std::span<const int64_t> shape,
                    const std::function<void(int64_t, std::span<const int64_t>)>& visit,
                    int64_t step = 1);

/// Reads an item, broadcasting a tensor of one row or one column.
double item_at(const Tensor& x, int64_t row, int64_t col);

/// Part number `part` of a row that is cut into parts of `width` columns. Ints are read as
/// unsigned, whose arithmetic wraps.
template <class T = double>
std::vector<T> read(const Tensor& x, int64_t row, int64_t part, int64_t width) {
  std::vector<T> values(width);
  const int64_t start = row * x.cols() + part * width;
  if constexpr (std::is_same_v<T, double>) {
    x.read_reals(start, values);
  } else {
    for (int64_t i = 0; i < width; ++i) values[i] = x.int_at(start + i);
  }
  return values;
}

template <class T>
void write(Tensor& x, int64_t row, int64_t part, const std::vector<T>& values) {
  int64_t index = row * x.cols() + part * std::ssize(values);
  for (const T value : values) {
    if constexpr (std::is_same_v<T, double>) {
      x.set_real(index++, value);
    } else {
      x.set_int(index++, static_cast<int64_t>(value));
    }
  }
}

template <class T>
T dot(const std::vector<T>& a, const std::vector<T>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), T{0});
}

template <class T>
void add_scaled(std::vector<T>& sum, T factor, const std::vector<T>& x) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += factor * x[i];
}

Tensor as_row(const Vector& values);
void divide(Vector& x, double divisor);
double sum_of(const Vector& x);
double max_of(const Vector& x);
void rms_normalize(Vector& x, double epsilon);

/// Whether item `a` ranks above item `b`, both by flat index. A NaN outranks every number.
bool outranks(const Tensor& x, int64_t a, int64_t b);

/// The argmax of the `count` items from `first`, counted from `first`. Ties go to the earliest.
int64_t first_maximum(const Tensor& x, int64_t first, int64_t count);

}  // namespace logos::reference
