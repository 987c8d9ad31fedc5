// Recognizes, from a body's indices, that it multiplies windows of one tensor by a matrix.
#pragma once

#include <optional>

#include "fusion/layout/placement.h"

namespace logos::layout {

/// How an index of the windowed tensor moves. Everything here counts from 0.
///
/// Places along the result's axis are numbered `period` * q + phase. For each tap of that phase the
/// index is `step` * q + the tap's offset. A convolution has one phase. A transposed one has a
/// phase for each place within a stride, which leaves out the taps that would fall between two
/// items.
struct Sweep {
  struct Tap {
    int64_t counter;
    int64_t offset;
  };

  int axis = kNone;         ///< The result's axis that the index moves with, if any.
  int summed_axis = kNone;  ///< The matrix's axis that has the index's counter, if any.
  int64_t period = 1;
  int64_t count = 1;  ///< How many values q takes.
  int64_t step = 0;
  std::vector<std::vector<Tap>> phases{};

  /// The least and the greatest index, which may be outside the tensor.
  std::pair<int64_t, int64_t> span() const;

  /// Whether the index is just the result's, or just the counter, along all of an axis this long.
  bool is_plain(int64_t length) const;
};

struct WindowedProduct {
  size_t windowed;  ///< The index of an operand, as is `matrix`.
  size_t matrix;
  std::vector<Sweep> sweeps;  ///< For each axis of the windowed tensor.

  /// For each of the matrix's axes, the result's, or kNone for one that is summed or of length 1.
  std::vector<int> result_axes;

  /// Whether both operands move with an axis of the result, as they do with a group.
  bool is_shared(int axis) const;
};

/// Returns the ways in which a node is a windowed product. Either factor may be the windowed one.
std::vector<WindowedProduct> windowed_products(const Graph& graph, const Node& node);

/// A Matmul whose left side is a tensor's windows, which the program has gathered and flattened.
struct SpelledWindows {
  NodeId windowed;
  Shape matrix;  ///< The weight's shape, with an axis for each of a window's.
  WindowedProduct product;
};
std::optional<SpelledWindows> spelled_windows(const Graph& graph, const Node& node);

}  // namespace logos::layout
