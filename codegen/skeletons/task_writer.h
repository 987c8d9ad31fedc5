// Fills in a skeleton with a task's ops. A skeleton can ask for a tile of any value, and gets the
// code that computes it from the values in memory. Prologue and epilogue fusion need nothing more
// than that.
#pragma once

#include <map>

#include "codegen/skeletons/builder.h"
#include "codegen/skeletons/signature.h"
#include "codegen/skeletons/window.h"
#include "ir/limits.h"

namespace logos::tile {

class TaskWriter : public Builder {
 public:
  TaskWriter(const Plan& plan, const Task& task, const Limits& limits, Signature& signature)
      : Builder(signature.buffers()),
        plan_(plan),
        task_(task),
        limits_(limits),
        signature_(signature) {}

  const Graph& graph() const { return plan_.graph; }
  const Task& task() const { return task_; }
  const Limits& limits() const { return limits_; }

  /// Whether the node's tiles are computed here, and not loaded.
  bool computes(NodeId id) const;

  /// A tile of the node. An axis on which the node has one element stays at size 1, and is
  /// broadcast later.
  Value tile(NodeId id, const Window& window);

  /// The same, of some rows and columns of the node as a matrix.
  Value tile(NodeId id, Range rows, Range cols);
  Value real_tile(NodeId id, Range rows, Range cols) { return to_real(tile(id, rows, cols)); }

  /// One item of a stored Int node, as a scalar.
  Value scalar_at(NodeId id, const Window& window);

  /// The same for an index, such as a row or a head. The result counts from 0.
  Value index_at(NodeId id, Value row, Value col);

  /// Gives a tile of the anchor, which the skeleton has computed, to the epilogue.
  void define(NodeId id, Range rows, Range cols, Value value);
  /// What `find` gives for a segment of a norm, found once for all the tiles of that segment.
  Values statistics(NodeId id, Range rows, Range cols, const std::function<Values()>& find);

  /// Computes and writes this tile of each of the task's stores.
  void store_results(Range rows, Range cols);

  int buffer(BufferId id) { return signature_.buffer(id); }
  int buffer_of(NodeId id) { return buffer(plan_.buffer_of[id]); }
  const Layout& layout_of(BufferId id) const { return plan_.buffers[id].layout; }

  Value position(NodeId owner, const std::string& purpose, Position position);
  Value length(const Extent& extent);
  Value row_count(const TensorType& type);

  /// A width or a count of the problem: a constant, unless the target wants it as an argument.
  Value size(int64_t value);

  Range whole(int64_t count) { return {integer(0), {count}}; }
  Range whole(const Extent& extent);

  /// Some rows and columns of a matrix, whose rows lie along this axis from the end.
  Window window_of(const TensorType& type, Range rows, Range cols, int row_axis);

  /// The quotient and remainder of `column` by `width`, in a row of `total` columns.
  std::pair<Value, Value> split(Value column, int64_t width, int64_t total);

  /// Loops over `total` elements, `step` at a time, or all at once if `step` is 0.
  Values for_steps(Axis total, int64_t step, const Values& initial,
                   const std::function<Values(Range, const Values&)>& body);

  /// The same for a sum that starts as `zero`; see `long_sum`.
  Value sum_in_steps(Axis total, int64_t step, int64_t run, Value zero,
                     const std::function<Value(Range, Value sum)>& add_step);

  /// Sets the grid's rows to blocks of the domain's, and gives this task's block.
  Range row_block();

  /// The domain's row that has this index on the task's row axis. The grid gives the other indices.
  Value row_in_stack(Value index);

  /// Sets the grid's columns, and gives this task's.
  Value grid_column(int64_t count);

  /// Sets the grid's columns to the domain's column tiles, and loops over this task's.
  void for_column_tiles(const std::function<void(Range)>& body);

  /// For RoPE on part of a head: the task's columns in each half of the head, and their offset
  /// within the half.
  struct Halves {
    Range low;
    Range high;
    Value within;
  };
  const Halves& halves() const { return halves_; }

  Part finish() &&;

 private:
  using Key = std::pair<NodeId, std::vector<int64_t>>;

  Key key_of(NodeId id, const Window& window);
  Window window_of(NodeId id, Range rows, Range cols);
  Value compute(NodeId id, const Window& window);
  Value compute_rows(NodeId id, Range rows, Range cols);
  Value end_of(Axis axis);

  // memory.cpp
  /// A window's rows and columns in the tensor as a matrix.
  std::pair<Coordinate, Coordinate> in_matrix(const TensorType& type, const Window& window);
  Window window_in_task(NodeId id, Range rows, Range cols);
  Value load_window(NodeId id, const TensorType& type, const Window& window);
  /// `type` may be another shape for the same items, if the buffer is dense.
  void store_window(NodeId id, const TensorType& type, const Window& window, Value tile);
  void store_result(const logos::Store& result, Range rows, Range cols);

  const Plan& plan_;
  const Task& task_;
  const Limits& limits_;
  Signature& signature_;
  std::map<Key, Value> tiles_;
  std::map<Key, Values> statistics_;
  /// The indices that stand for a row of a stack of matrices, and the reverse, so that going from
  /// one to the other and back names the same tile.
  std::map<std::vector<int64_t>, Values> indices_of_row_;
  std::map<std::vector<int64_t>, Value> row_at_indices_;

  Halves halves_{};
  Shape outer_;  ///< The axes of the domain that only the grid covers.
  ArgumentValue grid_rows_{{1}};
  int64_t grid_columns_ = 1;
};

}  // namespace logos::tile
