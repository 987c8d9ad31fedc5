// Parts of a tensor, and how an op computes a part of its result from parts of its operands.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace logos::sharing {

/// In memory every tensor is a matrix. Its last axis makes the columns, and the others the rows.
enum class Side : uint8_t { Rows, Columns };

int64_t length_of(const TensorType& type, Side side);

/// The rows or columns from `first` to before `end`, in every run of `period`. The period is the
/// whole side, except where a rank has the same part of each expert or head.
struct Part {
  Side side;
  int64_t first;
  int64_t end;
  int64_t period;

  int64_t size() const { return end - first; }
  Part in_whole(int64_t unit) const {
    return {side, first / unit * unit, round_up(end, unit), period};
  }
  auto operator<=>(const Part&) const = default;
};

/// An empty value means the whole tensor.
using PartOrWhole = std::optional<Part>;

/// The smallest part that covers both. They must have the same side and period.
Part covering(const Part& a, const Part& b);

TensorType type_of_part(TensorType type, const Part& part);

/// An op that computes only some of its result's columns, and what it then needs of each operand.
struct Cut {
  Part computed;  ///< What was wanted, or more: attention computes whole heads.
  Node node;      ///< Its operands are still the whole tensors.
  std::vector<PartOrWhole> operands;

  /// The columns of the query heads that share one key head, or 0. If the ranks' shares are
  /// multiples of this, no two ranks compute the same key head.
  int64_t group_width = 0;
};

/// Returns no value if the op must be computed whole. That choice, and which operands are needed
/// whole, depend on the period of `wanted` but never on its ends, so that all ranks decide alike.
std::optional<Cut> cut_of(const Graph& graph, NodeId id, const Part& wanted);

/// The side of a Matmul's weight that it sums over.
Side summed_side(const Node& matmul);

/// The number of columns that a node's stored type keeps in one block, or 1.
int64_t block_of(const Graph& graph, NodeId id);

}  // namespace logos::sharing
