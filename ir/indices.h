// Range checks for Int tensors that index rows, columns or experts. Kernels do not check them, so
// an index is either checked when it is given, or proved to be in range from how it is computed.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// Throws an Error that marks the node's sentence if one of its indices is out of range. `operands`
/// has null where a value is not known. Pages past a query's position may have any number.
void check_indices(const Graph& graph, const Node& node, std::span<const Tensor* const> operands,
                   std::span<const int64_t> scalars);

/// Bounds all the items of an Int node, for any inputs.
Interval interval_of(const Graph& graph, NodeId id);

}  // namespace logos
