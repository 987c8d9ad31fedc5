// Shapes, and the run-time numbers that they may depend on.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/diagnostic.h"

namespace logos {

using ScalarId = int;
inline constexpr int kNone = -1;
inline constexpr int kMostAxes = 8;

/// A bounded integer that is given anew for each run: a position, or the length of an axis.
struct Scalar {
  std::string name;
  int64_t min = 1;
  int64_t max = 1;
  Span span{};
};

/// An integer that is `offset` plus an optional run-time scalar. It is passed to kernels as an
/// argument, so a new position needs no new kernel.
struct Position {
  int64_t offset = 0;
  ScalarId scalar = kNone;

  /// In a product of several axes' lengths, the scalar is also multiplied by these.
  int64_t factor = 1;
  std::vector<ScalarId> others{};

  int64_t value(std::span<const int64_t> scalars) const;
  bool operator==(const Position&) const = default;
};

/// Scalars appear by number, as `$0`.
std::string to_string(const Position& position);

/// The length of an axis.
struct Extent {
  int64_t size = 1;  ///< The length, or its upper bound if `scalar` gives it at run time.
  ScalarId scalar = kNone;
  std::string name{};  ///< What the program calls the axis. It is no part of the type.

  bool is_fixed() const { return scalar == kNone; }
  Position actual() const { return {is_fixed() ? size : 0, scalar}; }
  bool operator==(const Extent& other) const {
    return size == other.size && scalar == other.scalar;
  }
};

using Shape = std::vector<Extent>;

/// A set of axes, in which bit 0 is the first axis.
using Axes = uint32_t;
constexpr bool has_axis(Axes axes, int axis) { return ((axes >> axis) & 1U) != 0; }

Position product_of(std::span<const Extent> extents);

/// Broadcasts two shapes as NumPy does. Returns nothing if they are incompatible.
std::optional<Shape> common_shape(const Shape& a, const Shape& b);

enum class Kind : uint8_t { Real, Int };

/// In memory a tensor is a matrix: its last axis makes the columns, and all the others the rows.
struct TensorType {
  TensorType(Kind kind = Kind::Real, int64_t rows = 1, int64_t cols = 1, ScalarId row_count = kNone)
      : kind(kind), shape{{rows, row_count}, {cols}} {}
  static TensorType of(Kind kind, Shape shape);

  Kind kind;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }

  /// Place 1 is the last axis. Places before the first axis have length 1.
  const Extent& from_end(int place) const;
  std::span<const Extent> leading() const {
    return std::span(shape).first(rank() == 0 ? 0 : rank() - 1);
  }

  /// These use the upper bound of a run-time size.
  int64_t rows() const;
  int64_t cols() const { return from_end(1).size; }
  int64_t items() const { return rows() * cols(); }

  Position actual_rows() const { return product_of(leading()); }
  std::vector<int64_t> actual_shape(std::span<const int64_t> scalars) const;
  bool has_fixed_rows() const;
  bool is_fixed() const { return has_fixed_rows() && from_end(1).is_fixed(); }
  bool is_one_row() const { return rows() == 1; }

  /// The innermost axis before the columns that is longer than 1, counted from the end; or 0.
  int row_axis() const;

  /// Whether the rows lie along more than one axis.
  bool is_stack() const { return !is_one_row() && from_end(row_axis()).size != rows(); }

  /// Whether every axis but the last is the same.
  bool has_rows_of(const TensorType& other) const;

  bool operator==(const TensorType&) const = default;
};

/// The length of each axis, or its upper bound.
std::vector<int64_t> sizes_of(const TensorType& type);

/// `like`'s rows, with another width and kind.
TensorType with_width(const TensorType& like, int64_t cols, Kind kind = Kind::Real);

inline TensorType with_kind(const TensorType& like, Kind kind) {
  return TensorType::of(kind, like.shape);
}

}  // namespace logos
