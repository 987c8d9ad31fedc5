#include "codegen/skeletons/task_writer.h"

#include <algorithm>
#include <stdexcept>

#include "codegen/skeletons/math.h"
#include "codegen/skeletons/skeletons.h"
#include "codegen/skeletons/sums.h"

namespace logos::tile {

TaskWriter::Key TaskWriter::key_of(NodeId id, Range& rows, Range& cols) {
  if (graph()[id].type.rows == 1) rows = whole(1);
  if (graph()[id].type.cols == 1) cols = whole(1);
  // A tile of every column starts at 0, however its start is written. A second spelling must not
  // compute it again: a convolution would advance its state twice.
  const bool has_all_columns = cols.axis == Axis{graph()[id].type.cols};
  return {id, rows.start.id, rows.axis, has_all_columns ? kNone : cols.start.id, cols.axis};
}

Value TaskWriter::tile(NodeId id, Range rows, Range cols) {
  const Key key = key_of(id, rows, cols);
  if (const auto known = tiles_.find(key); known != tiles_.end() && is_visible(known->second)) {
    return known->second;
  }
  if (graph()[id].is<op::Number>()) return apply_map(*this, graph()[id], {});
  const Value value = computes(id) ? compute(id, rows, cols) : load(buffer_of(id), rows, cols);
  return tiles_[key] = value;
}

bool TaskWriter::computes(NodeId id) const { return std::ranges::binary_search(task_.nodes, id); }

void TaskWriter::define(NodeId id, Range rows, Range cols, Value value) {
  tiles_[key_of(id, rows, cols)] = value;
}

Builder::Values TaskWriter::statistics(NodeId id, Range rows, Range cols,
                                       const std::function<Values()>& find) {
  Values& known = statistics_[key_of(id, rows, cols)];
  const auto is_in_scope = [this](Value value) { return is_visible(value); };
  if (known.empty() || !std::ranges::all_of(known, is_in_scope)) known = find();
  return known;
}

Value TaskWriter::compute(NodeId id, Range rows, Range cols) {
  const Node& node = graph()[id];
  const NodeId source = node.operands[0];
  const int64_t source_cols = graph()[source].type.cols;
  return std::visit(
      Overloaded{
          [&](const op::Map&) {
            Values operands;
            for (const NodeId operand : node.operands)
              operands.push_back(tile(operand, rows, cols));
            return broadcast(apply_map(*this, node, operands), rows.axis, cols.axis);
          },
          [&](const op::Norm&) { return normalize(*this, id, rows, cols); },
          [&](const op::RowReduce&) { return reduce_rows(*this, node, rows); },
          [&](const op::Rope&) { return rotate(*this, id, rows, cols); },
          [&](const op::Hadamard&) {
            const Range all = whole(cols.axis.size);
            const Value x = real_tile(source, rows, cols);
            return dot(x, tile(node.operands[1], all, all));
          },
          [&](const op::TopK&) { return top_k(*this, node, rows); },
          [&](const op::SortPairs&) { return sort_pairs(*this, node, rows); },
          [&](const op::Sample&) { return sample(*this, node, rows); },
          [&](const op::Pick&) { return pick(*this, node, rows); },
          [&](const op::MixHeads&) { return mix_heads(*this, node, rows, cols); },
          [&](const op::Matmul&) { return multiply(*this, id, rows, cols); },
          [&](const op::CausalConv&) { return convolve(*this, node, rows, cols); },

          [&](const op::RankSum&) { return sum_ranks(*this, id, rows, cols); },
          [&](const op::Formula&) { return formula(*this, node, rows, cols); },
          [&](const op::RowLoop&) { return advance(*this, node, rows, cols); },

          // A view only changes where its operand is read.
          [&](const op::Copy&) { return tile(source, rows, cols); },
          [&](const op::Transpose&) { return transpose(tile(source, cols, rows)); },
          [&](const op::Rows& view) {
            return tile(source, rows.from(rows.start + position(id, "first_row", view.first_row)),
                        cols);
          },
          [&](const op::Slice& view) {
            const auto [unit, within] = split(cols.start, view.keep, node.type.cols);
            return tile(source, rows, cols.from(unit * view.unit + within + view.skip));
          },
          [&](const op::Gather&) {
            const auto [which, within] = split(cols.start, source_cols, node.type.cols);
            const Value row = index_at(node.operands[1], rows.start, which);
            const auto panels = task_.panels.find(id);
            if (panels == task_.panels.end())
              return tile(source, rows.from(row), cols.from(within));
            return transpose(load(buffer(panels->second), cols.from(within), rows.from(row)));
          },
          [&](const op::Reshape&) {
            const Value flat = rows.start * node.type.cols + cols.start;
            return tile(source, rows.from(flat / source_cols), cols.from(flat % source_cols));
          },
          [&](const auto&) -> Value {
            throw std::logic_error("no skeleton has defined this tile of " + op_name(node));
          },
      },
      node.op);
}

Value TaskWriter::index_at(NodeId id, Value row, Value col) {
  if (!computes(id)) return load_index(buffer_of(id), row, col) - 1;
  const Node& reshape = graph()[id];
  const int64_t source_cols = graph()[reshape.operands[0]].type.cols;
  const Value flat = row * reshape.type.cols + col;
  return index_at(reshape.operands[0], flat / source_cols, flat % source_cols);
}

void TaskWriter::store_results(Range rows, Range cols) {
  for (const logos::Store& result : task_.stores) store_result(result, rows, cols);
}

void TaskWriter::store_result(const logos::Store& result, Range rows, Range cols) {
  const Node& destination = graph()[result.destination];
  const int64_t width = graph()[result.value].type.cols;
  if (!task_.followers.empty() && task_.whole_head && width != task_.domain.cols) {
    // A follower has changed the head's width.
    const Value head = split(cols.start, task_.domain.cols / task_.heads, task_.domain.cols).first;
    cols = {head * (width / task_.heads), {width / task_.heads}};
  }
  Value value = tile(result.value, rows, cols);
  if (destination.is<op::Argmax>() && result.value != result.destination) {
    return store_maxima(*this, result, value, rows, cols);
  }
  if (destination.type.kind == Kind::Real) value = to_real(value);

  Value row = rows.start;
  Value col = width == 1 ? integer(0) : cols.start;
  if (result.row_numbers != kNone) {
    row = index_at(result.row_numbers, row, integer(0));
  } else if (destination.is<op::SetRows>()) {
    row = row + position(result.destination, "first_row", result.first_row);
  }
  if (result.unit != 0) {
    const auto [unit, within] = split(col, result.unit, width);
    col = unit * result.unit_stride + within + result.skip;
  }
  store(buffer_of(result.destination), row, col, value);
}

Value TaskWriter::position(NodeId owner, const std::string& purpose, Position position) {
  return argument(signature_.argument(purpose, owner, {position}));
}

Value TaskWriter::row_count(const TensorType& type) {
  if (type.row_count == kNone) return size(type.rows);
  return argument(signature_.argument("rows", type.row_count, {type.actual_rows()}));
}

Value TaskWriter::size(int64_t value) {
  if (!limits_.sizes_are_arguments || value == 1) return integer(value);
  return argument(signature_.argument("size", value, {{value}}));
}

std::pair<Value, Value> TaskWriter::split(Value column, int64_t width, int64_t total) {
  if (width == total) return {integer(0), column};
  return {column / width, column % width};
}

Builder::Values TaskWriter::for_steps(int64_t total, int64_t step, const Values& initial,
                                      const std::function<Values(Range, const Values&)>& body) {
  if (step == 0 || total == 1) return body(whole(total), initial);
  const Value end = size(total);
  return loop(integer(0), end, step, initial, [&](Value start, const Values& carried) {
    return body(bounded(start, step, end), carried);
  });
}

Value TaskWriter::sum_in_steps(int64_t total, int64_t step, int64_t run, Value zero,
                               const std::function<Value(Range, Value)>& add_step) {
  // Where sizes are arguments, one kernel serves all the widths that models have.
  constexpr int64_t kWidestUsual = 16384;
  if (step == 0 ||
      total <= std::max(2 * step * run, limits_.sizes_are_arguments ? kWidestUsual : 0)) {
    return for_steps(total, step, {zero}, [&](Range part, const Values& sum) {
      return Values{add_step(part, sum[0])};
    })[0];
  }
  const Value end = size(total);
  return long_sum(end, step, run, zero,
                  [&](Value start, Value sum) { return add_step(bounded(start, step, end), sum); });
}

Range TaskWriter::row_block() {
  const TensorType& domain = task_.domain;
  const int64_t height = task_.schedule.tile_rows;
  if (domain.is_one_row()) return whole(1);
  grid_rows_ = {domain.actual_rows(), height};
  return bounded(task_index(Direction::Rows) * height, height, row_count(domain));
}

Value TaskWriter::grid_column(int64_t count) {
  grid_cols_ = {{count}};
  return count == 1 && !limits_.sizes_are_arguments ? integer(0) : task_index(Direction::Cols);
}

void TaskWriter::for_column_tiles(const std::function<void(Range)>& body) {
  const int64_t run = task_.domain.cols / task_.heads;
  const int64_t width = task_.schedule.tile_cols;
  const int64_t per_task = task_.schedule.tiles_per_task;
  const auto for_share = [&](Value share, Value total, const std::function<void(Value)>& step) {
    if (per_task == 1) return step(share);
    const Value first = share * size(per_task);
    for_each(first, min(first + size(per_task), total), 1, step);
  };

  // A task takes the whole row, several whole heads, or several tiles of one head.
  if (width == task_.domain.cols && task_.heads == 1) return body(whole(width));
  if (width == run) {
    return for_share(grid_column(ceil_div(task_.heads, per_task)), size(task_.heads),
                     [&](Value head) { body({head * run, {run}}); });
  }
  const int64_t shares = ceil_div(ceil_div(run, width), per_task);
  const auto [head, share] = split(grid_column(task_.heads * shares), shares, task_.heads * shares);
  for_share(share, size(ceil_div(run, width)), [&, head = head](Value index) {
    const Range within = bounded(index * width, width, size(run));
    body(within.from(head * run + within.start));
  });
}

Part TaskWriter::finish() && {
  const int grid_rows = signature_.argument("grid_rows", grid_rows_);
  const int grid_cols = signature_.argument("grid_cols", grid_cols_);
  Part part = std::move(static_cast<Builder&>(*this)).finish();
  part.skeleton = task_.skeleton;
  part.grid_rows = grid_rows;
  part.grid_cols = grid_cols;
  return part;
}

}  // namespace logos::tile
