// Int tensors that name rows, columns or experts. Kernels trust them, so each is either checked
// when it is given or known to be in range from how it is computed.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace logos {

/// An operand whose items must be from 1 to `count`.
struct IndexUse {
  size_t operand;
  Position count;
  std::string_view noun;
};

std::vector<IndexUse> index_uses(const Graph& graph, const Node& node);

/// Throws an Error that marks the node's sentence if one of its indices is out of range. `operands`
/// has null for those whose values are not known. The pages that a query does not reach are free.
void check_indices(const Graph& graph, const Node& node, std::span<const Tensor* const> operands,
                   std::span<const int64_t> scalars);

/// The furthest position at which a query of an Attention node may stand.
Position last_position(const Graph& graph, const Node& attention);

struct Interval {
  int64_t low;
  int64_t high;
};

/// Bounds on all the items of an Int node, whatever the inputs; nothing where none are known.
std::optional<Interval> bounds_of(const Graph& graph, NodeId id);

}  // namespace logos
