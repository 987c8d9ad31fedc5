// Matrix multiplication on tensor cores.
#pragma once

#include <map>
#include <span>

#include "codegen/lanes/sheet.h"

namespace logos::lanes {

/// An operand whose whole inner dimension is in shared memory before the multiplication begins.
struct StagedSide {
  Sheet sheet;
  Value slot;
};
using StagedSides = std::map<std::pair<tile::ValueId, Side>, StagedSide>;

/// The window that holds all of a product's depth.
int64_t whole_window(const Product& product);

/// Whether `other`, which has the same left operand and no addend, can share one pass over that
/// operand with `products`.
bool can_multiply_together(std::span<const Product> products, const Product& other);

/// Computes Dots that share their left operand, and leaves each result in its Home.
void multiply_fragments(std::span<const Product> products, const StagedSides& staged,
                        const Hardware& hardware);

}  // namespace logos::lanes
