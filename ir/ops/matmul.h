// Matrix multiplication by weights, which may be packed, quantized, or one of several experts.
#pragma once

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// (x, w [, experts [, pairs]]). x is m by heads * k, and the result is m by heads * n. w is a
/// stack of blocks, each k by n, or n by k if `out_by_in`. Head h uses block h, or the only block.
///
/// With `experts` (Int, m by heads), head h uses the block that experts[row, h] names. In that
/// case, if `out_by_in`, x may also be m by k, and all the heads share it. `pairs` is the SortPairs
/// of `experts`. It changes only the order of the work.
struct Matmul {
  int64_t heads = 1;
  bool out_by_in = false;

  static constexpr Traits kTraits{.is_costly = true};
  std::string_view name() const { return "matmul"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) const;
};

}  // namespace op

/// These give an optional operand, or kNone. The node may be of any op.
NodeId experts_of(const Node& node);
NodeId sorted_pairs_of(const Node& node);

/// A Matmul's weight is `blocks` blocks, each taking k columns to n.
struct MatmulShape {
  int64_t k;
  int64_t n;
  int64_t blocks;
};

MatmulShape matmul_shape(const Graph& graph, const Node& matmul);

}  // namespace logos
