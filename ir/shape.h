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

/// `offset`, plus a run-time scalar if one is named. No kernel has one baked in.
struct Position {
  int64_t offset = 0;
  ScalarId scalar = kNone;

  /// Where it counts the items of several axes, the scalar is multiplied by these.
  int64_t factor = 1;
  std::vector<ScalarId> others{};

  int64_t value(std::span<const int64_t> scalars) const;
  bool operator==(const Position&) const = default;
};

/// Scalars appear by number, as `$0`.
std::string to_string(const Position& position);

/// The length of an axis.
struct Extent {
  int64_t size = 1;  ///< The most that there can be, if `scalar` gives it at run time.
  ScalarId scalar = kNone;
  std::string name{};  ///< What the program calls the axis. It is no part of the type.

  bool is_fixed() const { return scalar == kNone; }
  Position actual() const { return {is_fixed() ? size : 0, scalar}; }
  bool operator==(const Extent& other) const {
    return size == other.size && scalar == other.scalar;
  }
};

using Shape = std::vector<Extent>;

/// Some axes of a shape: bit 0 is the first.
using Axes = uint32_t;
constexpr bool has_axis(Axes axes, int axis) { return ((axes >> axis) & 1U) != 0; }

Position product_of(std::span<const Extent> extents);

/// What two shapes repeat to, as in NumPy; nothing if they disagree.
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

  /// The last axis is 1. A tensor has any number of axes of length 1 before its first.
  const Extent& from_end(int place) const;
  std::span<const Extent> leading() const {
    return std::span(shape).first(rank() == 0 ? 0 : rank() - 1);
  }

  /// The most that there can be.
  int64_t rows() const;
  int64_t cols() const { return from_end(1).size; }
  int64_t items() const { return rows() * cols(); }

  Position actual_rows() const { return product_of(leading()); }
  std::vector<int64_t> actual_shape(std::span<const int64_t> scalars) const;
  bool has_fixed_rows() const;
  bool is_fixed() const { return has_fixed_rows() && from_end(1).is_fixed(); }
  bool is_one_row() const { return rows() == 1; }

  /// The axis, from the end, along which neighbouring rows lie; 0 if there is one row.
  int row_axis() const;

  /// Whether the rows lie along more than one axis.
  bool is_stack() const { return !is_one_row() && from_end(row_axis()).size != rows(); }

  /// Whether every axis but the last is the same.
  bool has_rows_of(const TensorType& other) const;

  bool operator==(const TensorType&) const = default;
};

/// The most that each axis can have.
std::vector<int64_t> sizes_of(const TensorType& type);

/// `like`'s rows, with another width and kind.
TensorType with_width(const TensorType& like, int64_t cols, Kind kind = Kind::Real);

inline TensorType with_kind(const TensorType& like, Kind kind) {
  return TensorType::of(kind, like.shape);
}

}  // namespace logos
