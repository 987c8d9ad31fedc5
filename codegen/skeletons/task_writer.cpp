#include "codegen/skeletons/task_writer.h"

#include <algorithm>
#include <stdexcept>

#include "codegen/skeletons/body_writer.h"
#include "codegen/skeletons/math.h"
#include "codegen/skeletons/skeletons.h"
#include "codegen/skeletons/sums.h"

namespace logos::tile {

TaskWriter::Key TaskWriter::key_of(NodeId id, const Window& window) {
  // A tile of every column starts at 0, however its start is written. A second spelling must not
  // compute it again: a convolution would advance its state twice.
  Window same = window;
  if (!same.at.empty() && !same.mask && same.at.back().across == 1 &&
      same.at.back().start.type().is_scalar && same.cols == Axis{graph()[id].type.cols()}) {
    same.at.back().start = integer(0);
  }
  return {id, same.key()};
}

Window TaskWriter::window_of(NodeId id, Range rows, Range cols) {
  const TensorType& type = graph()[id].type;
  return window_of(type, rows, cols, type.row_axis()).fitted(type, *this);
}

Value TaskWriter::tile(NodeId id, Range rows, Range cols) {
  return tile(id, window_of(id, rows, cols));
}

Value TaskWriter::tile(NodeId id, const Window& window) {
  if (graph()[id].is<op::Number>()) return apply_map(*this, graph()[id], {});
  const Window own = window.fitted(graph()[id].type, *this);
  const Key key = key_of(id, own);
  if (const auto known = tiles_.find(key); known != tiles_.end() && is_visible(known->second))
    return known->second;
  const Value value = computes(id) ? compute(id, own) : load_window(id, graph()[id].type, own);
  return tiles_[key] = value;
}

bool TaskWriter::computes(NodeId id) const { return std::ranges::binary_search(task_.nodes, id); }

void TaskWriter::define(NodeId id, Range rows, Range cols, Value value) {
  tiles_[key_of(id, window_in_task(id, rows, cols))] = value;
}

Builder::Values TaskWriter::statistics(NodeId id, Range rows, Range cols,
                                       const std::function<Values()>& find) {
  Values& known = statistics_[key_of(id, window_of(id, rows, cols))];
  const auto is_in_scope = [this](Value value) { return is_visible(value); };
  if (known.empty() || !std::ranges::all_of(known, is_in_scope)) known = find();
  return known;
}

/// A Map, and any op that is its body, can give any window.
Value TaskWriter::compute(NodeId id, const Window& window) {
  const Node& node = graph()[id];
  if (node.is<op::Map>()) {
    Values operands;
    for (const NodeId operand : node.operands) operands.push_back(tile(operand, window));
    return broadcast(apply_map(*this, node, operands), window.rows, window.cols);
  }
  if (is_view(node, op::View::Form::Reshape) && !computes(node.operands[0]) &&
      limits_.reshapes_in_place && task_.addressing == Addressing::Any &&
      node.type.kind == Kind::Real) {
    const Layout& layout = layout_of(plan_.buffer_of[node.operands[0]]);
    if (layout.row_stride == layout.cols && node.type.from_end(1).is_fixed() &&
        graph()[node.operands[0]].type.from_end(1).is_fixed())
      return load_window(node.operands[0], node.type, window);
  }
  if (is_its_body(node)) {
    const Value value =
        broadcast(BodyWriter(*this, node, window).value_of(node.body->results[0].node), window.rows,
                  window.cols);
    return node.type.kind == Kind::Real ? to_real(value) : value;
  }
  if (node.is<op::View>() && !computes(node.operands[0]))
    return load_window(node.operands[0], node.type, window);
  const auto [row, col] = in_matrix(node.type, window);
  return compute_rows(id, {row.start, window.rows}, {col.start, window.cols});
}

Value TaskWriter::compute_rows(NodeId id, Range rows, Range cols) {
  const Node& node = graph()[id];
  const NodeId source = node.operands[0];
  return std::visit(
      Overloaded{
          [&](const op::Norm&) { return normalize(*this, id, rows, cols); },
          [&](const op::Reduce&) { return reduce_rows(*this, node, rows); },
          [&](const op::Rope&) { return rotate(*this, id, rows, cols); },
          [&](const op::Hadamard&) {
            const Range all = whole(cols.axis.size);
            const Value x = real_tile(source, rows, cols);
            return dot(x, tile(node.operands[1], all, all));
          },
          [&](const op::TopK&) { return top_k(*this, node, rows); },
          [&](const op::SortPairs&) { return sort_pairs(*this, node, rows); },
          [&](const op::Sample&) { return sample(*this, node, rows); },
          [&](const op::Pick&) { return pick(*this, node, rows, cols); },
          [&](const op::Gather&) { return gather_rows(*this, id, rows, cols); },
          [&](const op::MixHeads&) { return mix_heads(*this, node, rows, cols); },
          [&](const op::Matmul&) { return multiply(*this, id, rows, cols); },
          [&](const op::CausalConv&) { return convolve(*this, node, rows, cols); },
          [&](const op::RankSum&) { return sum_ranks(*this, id, rows, cols); },
          [&](const op::RowLoop&) { return advance(*this, node, rows, cols); },
          [&](const op::Copy&) { return tile(source, rows, cols); },
          [&](const op::View&) { return tile(source, rows, cols); },
          [&](const auto&) -> Value {
            throw std::logic_error("no skeleton has defined this tile of " + op_name(node));
          },
      },
      node.op);
}

Value TaskWriter::index_at(NodeId id, Value row, Value col) {
  if (!computes(id)) return load_index(buffer_of(id), row, col) - 1;
  const Node& view = graph()[id];
  if (!view.body) return index_at(view.operands[0], row, col);
  return BodyWriter(*this, view, window_of(id, {row}, {col})).value_of(view.body->results[0].node) -
         1;
}

void TaskWriter::store_results(Range rows, Range cols) {
  // A store may replace items that another's value reads, so then all the values come first.
  const std::vector<NodeId> loads = loads_of(graph(), task_);
  const auto replaces_a_load = [&](const logos::Store& result) {
    const Node& write = graph()[result.destination];
    return write.is<op::SetRows>() && std::ranges::count(loads, write.operands[0]) != 0;
  };
  if (std::ranges::any_of(task_.stores, replaces_a_load)) {
    for (const logos::Store& result : task_.stores)
      tile(result.value, window_in_task(result.value, rows, cols));
  }
  for (const logos::Store& result : task_.stores) store_result(result, rows, cols);
}

Value TaskWriter::position(NodeId owner, const std::string& purpose, Position position) {
  return argument(signature_.argument(purpose, owner, {position}));
}

Value TaskWriter::length(const Extent& extent) {
  if (extent.is_fixed()) return size(extent.size);
  return argument(signature_.argument("rows", extent.scalar, {extent.actual()}));
}

Value TaskWriter::row_count(const TensorType& type) {
  if (type.has_fixed_rows()) return size(type.rows());
  Value count = integer(1);
  for (const Extent& extent : type.leading()) count = length(extent) * count;
  return count;
}

Range TaskWriter::whole(const Extent& extent) {
  return {integer(0), {extent.size, extent.is_fixed() ? kNone : length(extent).id}};
}

Value TaskWriter::end_of(Axis axis) {
  return axis.count == kNone ? size(axis.size) : Value{this, axis.count};
}

Value TaskWriter::size(int64_t value) {
  if (!limits_.sizes_are_arguments || value == 1) return integer(value);
  return argument(signature_.argument("size", value, {{value}}));
}

std::pair<Value, Value> TaskWriter::split(Value column, int64_t width, int64_t total) {
  if (width == total) return {integer(0), column};
  return {column / width, column % width};
}

Builder::Values TaskWriter::for_steps(Axis total, int64_t step, const Values& initial,
                                      const std::function<Values(Range, const Values&)>& body) {
  if (step == 0 || total.size == 1) return body({integer(0), total}, initial);
  const Value end = end_of(total);
  return loop(integer(0), end, step, initial, [&](Value start, const Values& carried) {
    return body(bounded(start, step, end), carried);
  });
}

Value TaskWriter::sum_in_steps(Axis total, int64_t step, int64_t run, Value zero,
                               const std::function<Value(Range, Value)>& add_step) {
  // Where sizes are arguments, one kernel serves all the widths that models have.
  constexpr int64_t kWidestUsual = 16384;
  if (step == 0 ||
      total.size <=
          std::max<int64_t>(2 * step * run, limits_.sizes_are_arguments ? kWidestUsual : 0)) {
    return for_steps(total, step, {zero}, [&](Range part, const Values& sum) {
      return Values{add_step(part, sum[0])};
    })[0];
  }
  const Value end = end_of(total);
  return long_sum(end, step, run, zero,
                  [&](Value start, Value sum) { return add_step(bounded(start, step, end), sum); });
}

Range TaskWriter::row_block() {
  const TensorType& domain = task_.domain;
  const int64_t height = task_.schedule.tile_rows;
  if (domain.is_one_row()) return whole(1);
  if (task_.row_axis == 0) {
    grid_rows_ = {domain.actual_rows(), height};
    return bounded(task_index(Direction::Rows) * height, height, row_count(domain));
  }
  const Extent& extent = domain.from_end(task_.row_axis);
  grid_rows_ = {extent.actual(), height};
  const Range along = bounded(task_index(Direction::Rows) * height, height, length(extent));
  return along.from(row_in_stack(along.start));
}

Value TaskWriter::row_in_stack(Value index) {
  const TensorType& domain = task_.domain;
  Window corner{{{integer(0)}}};
  Value rest = task_index(Direction::Cols);
  outer_.clear();
  for (int place = 2; place <= domain.rank(); ++place) {
    const Extent& extent = domain.from_end(place);
    const bool is_outer = place != task_.row_axis && extent.size > 1;
    corner.at.insert(corner.at.begin(), {is_outer                  ? rest % length(extent)
                                         : place == task_.row_axis ? index
                                                                   : integer(0)});
    if (!is_outer) continue;
    rest = rest / length(extent);
    outer_.push_back(extent);
  }
  return in_matrix(domain, corner).first.start;
}

Value TaskWriter::grid_column(int64_t count) {
  grid_columns_ = count;
  if (count == 1 && !limits_.sizes_are_arguments) return integer(0);
  Value column = task_index(Direction::Cols);
  for (const Extent& extent : outer_) column = column / length(extent);
  return column;
}

void TaskWriter::for_column_tiles(const std::function<void(Range)>& body) {
  const int64_t run = task_.domain.cols() / task_.heads;
  const int64_t width = task_.schedule.tile_cols;
  const int64_t per_task = task_.schedule.tiles_per_task;
  const auto for_share = [&](Value share, Value total, const std::function<void(Value)>& step) {
    if (per_task == 1) return step(share);
    const Value first = share * size(per_task);
    for_each(first, min(first + size(per_task), total), 1, step);
  };

  // A task takes the whole row, several whole heads, or several tiles of one head.
  const Extent& columns = task_.domain.from_end(1);
  if (width == columns.size && task_.heads == 1) return body(whole(columns));
  if (!columns.is_fixed()) {
    // The grid is for the most columns that there can be, and a task past the last does nothing.
    const int64_t share = width * per_task;
    const Value first = grid_column(ceil_div(columns.size, share)) * share;
    return for_each(first, min(first + share, length(columns)), width,
                    [&](Value start) { body(bounded(start, width, length(columns))); });
  }
  if (width == run) {
    return for_share(grid_column(ceil_div(task_.heads, per_task)), size(task_.heads),
                     [&](Value head) { body({head * run, {run}}); });
  }
  if (task_.whole_head && task_.skeleton == Skeleton::Contract) {
    const int64_t pairs = run / 2 / width;
    const auto [head, pair] = split(grid_column(task_.heads * pairs), pairs, task_.heads * pairs);
    const Value low = head * run + pair * width;
    halves_ = {{low, {width}}, {low + run / 2, {width}}, pair * width};
    body(halves_.low);
    return body(halves_.high);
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
  outer_.push_back({grid_columns_});
  const int grid_cols = signature_.argument("grid_cols", {product_of(outer_)});
  Part part = std::move(static_cast<Builder&>(*this)).finish();
  part.skeleton = task_.skeleton;
  part.hopper = task_.schedule.hopper;
  part.grid_rows = grid_rows;
  part.grid_cols = grid_cols;
  return part;
}

}  // namespace logos::tile
