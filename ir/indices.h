// Int tensors that name rows, columns or experts. Kernels trust them, so each is either checked
// when it is given or known to be in range from how it is computed.
#pragma once

#include <limits>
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
  bool are_pages = false;  ///< Only those that a query reaches must be.
};

std::vector<IndexUse> index_uses(const Graph& graph, const Node& node);

/// `count` rows from `first`, which counts from 0, must lie among the first `rows` of `table`.
struct RowUse {
  NodeId table;
  Position first;
  Position count;
  Position rows;
  std::string_view verb;
};

std::vector<RowUse> row_uses(const Graph& graph, const Node& node);

/// Throws an Error that marks the node's sentence if one of its indices is out of range. `operands`
/// has null for those whose values are not known. The pages that a query does not reach are free.
void check_indices(const Graph& graph, const Node& node, std::span<const Tensor* const> operands,
                   std::span<const int64_t> scalars);

/// The furthest position at which a query of an Attention node may stand.
Position last_position(const Graph& graph, const Node& attention);

/// Bounds on Ints. An end may be infinite, so that a clamp can bound what nothing else does.
struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  static Interval of(int64_t low, int64_t high) {
    return {static_cast<double>(low), static_cast<double>(high)};
  }
  bool is_within(int64_t least, int64_t most) const {
    return low >= static_cast<double>(least) && high <= static_cast<double>(most);
  }
};

Interval hull(Interval a, Interval b);
Interval interval_of(Pointwise function, const std::vector<Interval>& operands);
Interval interval_of(const Tensor& items);

/// Of all the items of an Int node, whatever the inputs.
Interval interval_of(const Graph& graph, NodeId id);

}  // namespace logos
