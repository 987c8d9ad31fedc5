// A ring is a table whose first row follows its last, so that it keeps the latest rows written.
//
// A SetRows writes to a ring if its first row is a whole turn ahead, and so always past the table's
// end. The front end lets no other write start there.
#pragma once

#include "ir/graph.h"

namespace logos {

/// The least that a position can be.
int64_t least_of(const Graph& graph, const Position& position);

/// The first row of a write to a ring of this many rows. `first` is never negative.
Position start_in_ring(Position first, int64_t rows);

/// The node may be of any op.
bool writes_to_ring(const Graph& graph, const Node& node);

/// A SetRows's first row as the program gave it.
Position first_row_given(const Graph& graph, const Node& write);

}  // namespace logos
