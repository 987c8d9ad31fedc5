// Writes a body for one tile. Each variable is one number, or counts along an axis of the tile.
#pragma once

#include <map>

#include "codegen/skeletons/task_writer.h"
#include "ir/body.h"

namespace logos::tile {

class BodyWriter {
 public:
  /// `body` is `owner`'s, perhaps with more nodes.
  BodyWriter(TaskWriter& writer, const Node& owner, const Graph& body)
      : writer_(&writer), owner_(&owner), body_(&body) {}

  /// These give a writer in which one more variable is set.
  BodyWriter with(int slot, Value value) const;

  /// `range` counts from 0, and the variable from 1.
  BodyWriter with(int slot, Direction direction, Range range) const;

  /// Where the sequence's part of a RowLoop's state starts.
  BodyWriter with_state_from(Value row) const;

  /// A scalar if it is an Int that no variable moves, and otherwise a tile that may repeat.
  Value value_of(NodeId id);

 private:
  struct Binding {
    Value first;
    std::optional<Direction> along{};
    Axis axis{};
  };

  Variables moving(Direction direction) const;
  Axis axis_along(Direction direction, NodeId id) const;
  BodyWriter at_first_item() const;
  Value as_tile(Value value);

  Value compute(NodeId id);
  Value item(NodeId id);
  Value fold(NodeId id);

  TaskWriter* writer_;
  const Node* owner_;
  const Graph* body_;
  std::map<int, Binding> bindings_;
  std::optional<Value> first_state_row_;
  std::map<NodeId, Value> known_;
};

}  // namespace logos::tile
