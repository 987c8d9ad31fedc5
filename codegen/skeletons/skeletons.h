// The five skeletons, each with the ops that belong to it.
#pragma once

#include "codegen/skeletons/task_writer.h"

namespace logos::tile {

// Row: a task owns some rows of a head or a chunk. A Contract task has the same grid, and differs
// in that its tiles come from `multiply`.
void write_tiles(TaskWriter& writer);
Value normalize(TaskWriter& writer, NodeId id, Range rows, Range cols);
Value reduce_rows(TaskWriter& writer, const Node& node, Range rows);
Value rotate(TaskWriter& writer, NodeId id, Range rows, Range cols);
Value mix_heads(TaskWriter& writer, const Node& node, Range rows, Range cols);
Value sum_ranks(TaskWriter& writer, NodeId id, Range rows, Range cols);
Value gather_rows(TaskWriter& writer, NodeId id, Range rows, Range cols);

// Contract: a task owns output tiles, with an accumulator for each product.
Value multiply(TaskWriter& writer, NodeId id, Range rows, Range cols);
void write_contract(TaskWriter& writer);

// Attend: a task owns some queries of some heads, and a range of keys.
void write_attend(TaskWriter& writer);

// Scan: a task owns a slice of the state, and takes the rows in turn.
void write_scan(TaskWriter& writer);
void write_running(TaskWriter& writer);
Value convolve(TaskWriter& writer, const Node& node, Range row, Range cols);
Value advance(TaskWriter& writer, const Node& node, Range row, Range cols);

// Select: a task owns rows of candidates.
void write_select(TaskWriter& writer);
Value top_k(TaskWriter& writer, const Node& node, Range rows);
Value sort_pairs(TaskWriter& writer, const Node& node, Range expert);
Value sample(TaskWriter& writer, const Node& node, Range row);
Value pick(TaskWriter& writer, const Node& node, Range rows, Range cols);
void write_tournament(TaskWriter& writer);

/// Stores what an Argmax needs of one tile: its answer if the tile is all there is, or else each
/// row's maximum for the merge.
void store_maxima(TaskWriter& writer, const logos::Store& store, Value tile, Range rows,
                  Range cols);

}  // namespace logos::tile
