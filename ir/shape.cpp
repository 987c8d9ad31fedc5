#include "ir/shape.h"

#include <fmt/format.h>

#include <algorithm>

namespace logos {

int64_t Position::value(std::span<const int64_t> scalars) const {
  if (scalar == kNone) return offset;
  int64_t product = factor * scalars[scalar];
  for (const ScalarId other : others) product *= scalars[other];
  return offset + product;
}

std::string to_string(const Position& position) {
  if (position.scalar == kNone) return std::to_string(position.offset);
  std::string text = fmt::format("${}", position.scalar);
  for (const ScalarId other : position.others) text += fmt::format("*${}", other);
  if (position.factor != 1) text += fmt::format("*{}", position.factor);
  return position.offset == 0 ? text : fmt::format("{}{:+}", text, position.offset);
}

Position product_of(std::span<const Extent> extents) {
  Position product;
  for (const Extent& extent : extents) {
    if (extent.is_fixed()) {
      product.factor *= extent.size;
    } else if (product.scalar == kNone) {
      product.scalar = extent.scalar;
    } else {
      product.others.push_back(std::max(product.scalar, extent.scalar));
      product.scalar = std::min(product.scalar, extent.scalar);
    }
  }
  std::ranges::sort(product.others);
  return product.scalar == kNone ? Position{product.factor} : product;
}

std::optional<Shape> common_shape(const Shape& a, const Shape& b) {
  Shape shape = a;
  if (b.size() > a.size()) shape.insert(shape.begin(), b.size() - a.size(), {});
  auto own = shape.end() - std::ssize(b);
  for (const Extent& other : b) {
    if (own->size == 1 || (*own == other && own->name.empty())) {
      if (other.size != 1 || own->name.empty()) *own = other;
    } else if (other.size != 1 && other != *own) {
      return std::nullopt;
    }
    ++own;
  }
  return shape;
}

TensorType TensorType::of(Kind kind, Shape shape) {
  TensorType type(kind);
  type.shape = std::move(shape);
  return type;
}

const Extent& TensorType::from_end(int place) const {
  static const Extent kOne;
  return place <= rank() ? shape[rank() - place] : kOne;
}

int64_t TensorType::rows() const {
  int64_t count = 1;
  for (const Extent& extent : leading()) count *= extent.size;
  return count;
}

std::vector<int64_t> TensorType::actual_shape(std::span<const int64_t> scalars) const {
  std::vector<int64_t> sizes;
  for (const Extent& extent : shape) sizes.push_back(extent.actual().value(scalars));
  return sizes;
}

bool TensorType::has_fixed_rows() const {
  return std::ranges::all_of(leading(), &Extent::is_fixed);
}

int TensorType::row_axis() const {
  for (int place = 2; place <= rank(); ++place) {
    if (from_end(place).size > 1) return place;
  }
  return 0;
}

bool TensorType::has_rows_of(const TensorType& other) const {
  for (int place = 2; place <= std::max(rank(), other.rank()); ++place) {
    if (from_end(place) != other.from_end(place)) return false;
  }
  return true;
}

std::vector<int64_t> sizes_of(const TensorType& type) {
  std::vector<int64_t> sizes;
  for (const Extent& extent : type.shape) sizes.push_back(extent.size);
  return sizes;
}

TensorType with_width(const TensorType& like, int64_t cols, Kind kind) {
  TensorType type = with_kind(like, kind);
  if (cols == like.cols()) return type;
  if (type.rank() > 0) type.shape.pop_back();
  type.shape.push_back({cols});
  return type;
}

}  // namespace logos
