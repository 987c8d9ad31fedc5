// Rewrites a formula for operands whose axes are stored in another order.
#pragma once

#include "fusion/layout/placement.h"

namespace logos::layout {

/// `lead` is an Item of the body. The result takes the order of the operand that `lead` reads, and
/// the other operands are transposed to match.
Placed formula_following(Placer& placer, const Node& node, NodeId lead,
                         const std::vector<Placed>& operands);

/// Whether an Item is a window that slides along memory, and would be faster to read from a padded
/// copy. `formula_following` makes that copy.
bool wants_margins(const Node& node, NodeId item, const Placed& x);

/// If an Item would be gathered one number at a time, or summed into rows that are too short for a
/// vector, returns an order in which a long axis of the result is contiguous.
std::optional<Order> order_for_vectors(const Node& node, NodeId item, const Placed& x,
                                       bool is_wanted_turned);

}  // namespace logos::layout
