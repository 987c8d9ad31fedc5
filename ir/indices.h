// Int tensors that name rows, columns or experts. Kernels trust them, so each is either checked
// when it is given or known to be in range from how it is computed.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// Throws an Error that marks the node's sentence if one of its indices is out of range. `operands`
/// has null for those whose values are not known. The pages that a query does not reach are free.
void check_indices(const Graph& graph, const Node& node, std::span<const Tensor* const> operands,
                   std::span<const int64_t> scalars);

/// Of all the items of an Int node, whatever the inputs.
Interval interval_of(const Graph& graph, NodeId id);

}  // namespace logos
