// Decides what one rank computes of each value, from the weights that a program marks as split.
#pragma once

#include "ir/ranks/parts.h"

namespace logos::sharing {

struct Rank {
  int64_t index;  ///< From 0.
  int64_t count;
};

/// How a rank obtains a value.
struct Placement {
  enum Way : uint8_t {
    Whole,     ///< As the program says. Readers that need less take it from the whole.
    InPart,    ///< It computes only the part that its own readers need.
    Gathered,  ///< Each rank computes a part, and a reader needs them all.
    Term,      ///< Each rank computes a term of a sum, in the value's own shape.
  };
  Way way = Whole;
  PartOrWhole wanted{};  ///< For InPart and Gathered. `cut_of` gives the op for it.

  /// What it reads of each operand. It is empty if they are all read whole.
  std::vector<PartOrWhole> operands{};

  /// For a Term: the operands that are terms themselves. The sum waits for this op, which is linear
  /// in them.
  std::vector<NodeId> terms{};
};

/// Returns a placement for each node. All ranks agree on which values are Gathered or a Term,
/// because each of those takes an exchange.
std::vector<Placement> placements_of(const Graph& graph, const Rank& rank);

}  // namespace logos::sharing
