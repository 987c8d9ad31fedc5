#include "codegen/skeletons/ranking.h"
#include "codegen/skeletons/skeletons.h"

namespace logos::tile {
namespace {

/// The flat indices of a tile's elements, from 1.
Value places_in(TaskWriter& writer, int64_t width, Range rows, Range cols) {
  const Value row = rows.axis.size == 1
                        ? rows.start
                        : rows.start + writer.iota(Direction::Rows, rows.axis, Element::Int);
  return (row * width + cols.start + 1) + writer.iota(Direction::Cols, cols.axis, Element::Int);
}

/// The candidates are the operand's elements or, in a merge, the maxima that its tiles left.
void write_argmax(TaskWriter& writer) {
  const Task& task = writer.task();
  const NodeId source = writer.graph()[task.anchor].operands[0];
  const TensorType& type = writer.graph()[source].type;
  const bool is_merge = task.phase == Phase::Merge;
  const int64_t width = is_merge ? writer.layout_of(task.partials[0]).cols : type.cols();

  const auto best_in = [&](Range row, Range cols) {
    if (!is_merge)
      return best_of(rank_key(writer.tile(source, row, cols)), places_in(writer, width, row, cols));
    const Value keys = writer.load(writer.buffer(task.partials[0]), row, cols);
    return best_of(keys, writer.load(writer.buffer(task.partials[1]), row, cols));
  };
  // A prologue such as RoPE needs its row in one tile, with no run-time count.
  const int64_t step = task.schedule.tile_depth == width ? 0 : task.schedule.tile_depth;
  const auto scan_row = [&](Value row, const Builder::Values& before) {
    const Best best = best_in_steps(writer, width, step, {before[0], before[1]},
                                    [&](Range cols) { return best_in({row}, cols); });
    return Builder::Values{best.key, best.place};
  };
  const Best start = no_best(writer, element_of(type.kind));
  const Value place = writer.loop(writer.integer(0), writer.row_count(type), 1,
                                  {start.key, start.place}, scan_row)[1];
  writer.define(task.anchor, writer.whole(1), writer.whole(1), place);
  writer.store_results(writer.whole(1), writer.whole(1));
}

Value column_numbers(Value tile) {
  return tile.builder->iota(Direction::Cols, tile.type().cols, Element::Int) + 1;
}

/// The places of each row's `count` best, in order.
Value best_places(TaskWriter& writer, Value keys, Value places, int64_t count) {
  const Axis rows = keys.type().rows;
  const Value ranks = writer.iota(Direction::Cols, {count}, Element::Int);
  const Builder::Values start{
      writer.broadcast(writer.identity(Primitive::Min, keys.type().element), rows, {}),
      writer.broadcast(writer.integer(0), rows, {}),
      writer.broadcast(writer.integer(0), rows, {count})};
  return writer.loop(writer.integer(0), writer.integer(count), 1, start,
                     [&](Value rank, const Builder::Values& before) {
                       const Best best = next_after({before[0], before[1]}, keys, places);
                       return Builder::Values{best.key, best.place,
                                              select(equal(ranks, rank), best.place, before[2])};
                     })[2];
}

/// Each column's place, or kNowhere if its group is not among the best.
Value places_in_best_groups(TaskWriter& writer, Value keys, const op::TopK& top) {
  const int64_t size = keys.type().cols.size / top.groups;
  Builder::Values sums;
  for (int64_t group = 0; group < top.groups; ++group) {
    const Value members = writer.slice(keys, Direction::Cols, group * size, size);
    const Best best = best_of(members, column_numbers(members));
    const bool has_second = std::min(top.ranking, size) > 1;
    sums.push_back(has_second ? best.key + next_after(best, members, column_numbers(members)).key
                              : best.key);
  }
  const Value merits = rank_key(writer.concat(Direction::Cols, sums));
  const Value kept = best_places(writer, merits, column_numbers(merits), top.kept_groups);
  const Value column = column_numbers(keys);
  Value places = writer.integer(kNowhere);
  for (int64_t rank = 0; rank < top.kept_groups; ++rank) {
    const Value end = writer.slice(kept, Direction::Cols, rank, 1) * size;
    places = select(both(end - size < column, column <= end), column, places);
  }
  return places;
}

}  // namespace

void write_select(TaskWriter& writer) {
  if (writer.graph()[writer.task().anchor].is<op::Argmax>()) return write_argmax(writer);
  const Node& anchor = writer.graph()[writer.task().anchor];
  if (anchor.is<op::TopK>() &&
      !holds_rows_in_tiles(writer.graph(), anchor, writer.task().addressing))
    return write_tournament(writer);
  const Range rows = writer.row_block();
  writer.store_results(rows, writer.whole(writer.task().domain.cols()));
}

Value top_k(TaskWriter& writer, const Node& node, Range rows) {
  const auto& top = node.as<op::TopK>();
  const Range all = writer.whole(writer.graph()[node.operands[0]].type.cols());
  const Value x = writer.tile(node.operands[0], rows, all);
  if (top.kept_groups < top.groups) {
    return best_places(writer, rank_key(x), places_in_best_groups(writer, rank_key(x), top),
                       top.count);
  }
  const Best candidates = candidates_in(x, column_numbers(x), all.axis.size);
  return column_of(best_places(writer, candidates.key, candidates.place, top.count), all.axis.size);
}

Value sort_pairs(TaskWriter& writer, const Node& node, Range expert) {
  const TensorType& choices = writer.graph()[node.operands[0]].type;
  const Range all = writer.whole(choices.cols());
  const Value zero = writer.integer(0);
  const Value slots = writer.iota(Direction::Cols, {node.type.cols()}, Element::Int);
  const auto add_row = [&](Value row, const Builder::Values& before) {
    const Value chosen = writer.tile(node.operands[0], {row}, all);
    const Value pair =
        writer.reduce(Primitive::Max, select(equal(chosen, expert.start + 1),
                                             places_in(writer, choices.cols(), {row}, all), zero));
    // A row that chose another expert writes a zero, and the count stays.
    return Builder::Values{select(equal(slots, before[1]), pair, before[0]),
                           before[1] + min(pair, writer.integer(1))};
  };
  const Builder::Values list = writer.loop(
      zero, writer.row_count(choices), 1,
      {writer.broadcast(zero, {}, {node.type.cols()}), writer.broadcast(zero, {}, {})}, add_row);
  return select(equal(slots, writer.integer(node.type.cols() - 1)), list[1], list[0]);
}

Value pick(TaskWriter& writer, const Node& node, Range rows, Range cols) {
  if (!holds_rows_in_tiles(writer.graph(), node, writer.task().addressing)) {
    const TensorType& type = writer.graph()[node.operands[0]].type;
    Window window = writer.window_of(type, rows, cols, type.row_axis());
    window.at.back() = {writer.tile(node.operands[1], rows, cols) - 1};
    const Value found =
        writer.broadcast(writer.tile(node.operands[0], window), rows.axis, cols.axis);
    return node.type.kind == Kind::Real ? to_real(found) : found;
  }
  const Value x = writer.tile(node.operands[0], rows,
                              writer.whole(writer.graph()[node.operands[0]].type.cols()));
  const Value wanted = writer.tile(node.operands[1], rows, writer.whole(node.type.cols()));
  const Value places = column_numbers(x);
  Builder::Values picked;
  for (int64_t index = 0; index < node.type.cols(); ++index) {
    const Value is_wanted = equal(places, writer.slice(wanted, Direction::Cols, index, 1));
    picked.push_back(writer.reduce(Primitive::Add, select(is_wanted, x, x.like(0))));
  }
  const Value result = writer.concat(Direction::Cols, picked);
  return node.type.kind == Kind::Real ? to_real(result) : result;
}

void store_maxima(TaskWriter& writer, const logos::Store& store, Value tile, Range rows,
                  Range cols) {
  const Task& task = writer.task();
  const Best best = best_of(rank_key(tile), places_in(writer, task.domain.cols(), rows, cols));
  if (task.phase == Phase::Whole) {
    return writer.store(writer.buffer_of(store.destination), rows.start, writer.integer(0),
                        best.place);
  }
  const int64_t run = task.domain.cols() / task.heads;
  const auto [head, within] = writer.split(cols.start, run, task.domain.cols());
  const int64_t run_tiles = ceil_div(run, task.schedule.tile_cols);
  const Axis repeats{writer.layout_of(task.partials[0]).cols / (task.heads * run_tiles)};
  const Value column = (head * run_tiles + within / task.schedule.tile_cols) * repeats.size;
  const auto store_partial = [&](BufferId partial, Value value) {
    writer.store(writer.buffer(partial), rows.start, column,
                 writer.broadcast(value, value.type().rows, repeats));
  };
  store_partial(task.partials[0], best.key);
  store_partial(task.partials[1], best.place);
}

}  // namespace logos::tile
