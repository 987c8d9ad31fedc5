// Evaluates a body, which defines one element, for a whole tile. Each of its variables is either a
// single number or a range along one of the tile's axes.
#pragma once

#include <map>

#include "codegen/skeletons/task_writer.h"
#include "ir/tiling.h"

namespace logos::tile {

class BodyWriter {
 public:
  /// For a hole in a skeleton. `body` is `owner`'s, perhaps with more nodes.
  BodyWriter(TaskWriter& writer, const Node& owner, const Graph& body)
      : writer_(&writer), owner_(&owner), body_(&body) {}

  /// For a tile of a node that is defined entirely by its body.
  BodyWriter(TaskWriter& writer, const Node& owner, const Window& window);

  /// These return a copy of the writer in which one more variable is set.
  BodyWriter with(int slot, Value value) const;

  /// `range` counts from 0, and the variable from 1.
  BodyWriter with(int slot, Direction direction, Range range) const;

  /// Where the sequence's part of a RowLoop's state starts.
  BodyWriter with_state_from(Value row) const;

  /// Returns a scalar for an Int that is the same throughout the tile. Otherwise it returns a tile,
  /// which may need broadcasting.
  Value value_of(NodeId id);

 private:
  friend class NestWriter;

  /// How the variables that the node reads move.
  Motion motion(Direction direction, NodeId id) const;
  Axis axis_along(Direction direction, NodeId id) const;

  /// With nothing moving along that axis, or with the two axes exchanged.
  BodyWriter without(Direction direction) const;
  BodyWriter turned() const;
  BodyWriter at_first_item() const { return without(Direction::Rows).without(Direction::Cols); }

  Value as_tile(Value value);
  Value compute(NodeId id);
  Value item(NodeId id);

  TaskWriter* writer_;
  const Node* owner_;
  const Graph* body_;
  Addressing addressing_ = Addressing::Rectangles;
  std::map<int, Coordinate> variables_;  ///< Unlike a window's, these count from 1.
  Window tile_{};                        ///< Its axes and its mask.
  std::optional<Value> first_state_row_;
  std::map<NodeId, Value> known_;
};

/// The Fold `id`, and those directly within it.
Value write_nest(const BodyWriter& body, NodeId id);

}  // namespace logos::tile
