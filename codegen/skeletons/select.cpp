#include <limits>

#include "codegen/skeletons/skeletons.h"

namespace logos::tile {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr double kGreatest = std::numeric_limits<float>::max();

/// Stands for a place that is out of the running.
constexpr int64_t kNowhere = int64_t{1} << 62;

/// For each row, its greatest key and the least of the places that hold it.
struct Best {
  Value key;
  Value place;
};

/// A NaN ranks first, above even an infinity, so that every row has a best.
Value rank_key(Value x) {
  return x.type().element == Element::Int
             ? x
             : select(equal(x, x), min(x, x.like(kGreatest)), x.like(kInfinity));
}

Value least_key(TaskWriter& writer, Element element) {
  return element == Element::Int ? writer.integer(std::numeric_limits<int64_t>::min())
                                 : writer.real(-kInfinity);
}

Best best_of(TaskWriter& writer, Value keys, Value places) {
  const Value key = writer.reduce(Primitive::Max, keys);
  return {key, writer.reduce(Primitive::Min,
                             select(equal(keys, key), places, writer.integer(kNowhere)))};
}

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
  const int64_t width = is_merge ? writer.layout_of(task.partials[0]).cols : type.cols;

  const auto best_in = [&](Range row, Range cols) {
    if (!is_merge)
      return best_of(writer, rank_key(writer.tile(source, row, cols)),
                     places_in(writer, width, row, cols));
    const Value keys = writer.load(writer.buffer(task.partials[0]), row, cols);
    return best_of(writer, keys, writer.load(writer.buffer(task.partials[1]), row, cols));
  };
  // A prologue such as a rotation needs its row in one tile, with no run-time count.
  const int64_t step = task.schedule.tile_depth == width ? 0 : task.schedule.tile_depth;
  const auto scan_row = [&](Value row, const Builder::Values& before) {
    return writer.for_steps(width, step, before, [&](Range cols, const Builder::Values& best) {
      const Best next = best_in({row}, cols);
      const Value is_better = best[0] < next.key;
      return Builder::Values{select(is_better, next.key, best[0]),
                             select(is_better, next.place, best[1])};
    });
  };
  const Value least = least_key(writer, type.kind == Kind::Int ? Element::Int : Element::Real);
  const Builder::Values start{writer.broadcast(least, {}, {}),
                              writer.broadcast(writer.integer(1), {}, {})};
  const Value place = writer.loop(writer.integer(0), writer.row_count(type), 1, start, scan_row)[1];
  writer.define(task.anchor, writer.whole(1), writer.whole(1), place);
  writer.store_results(writer.whole(1), writer.whole(1));
}

/// Rows of candidates, from which the best are taken one at a time.
struct Candidates {
  TaskWriter& writer;
  Value keys;
  Value places;  ///< From 1, or kNowhere.

  static Candidates all_of(TaskWriter& writer, Value keys) {
    return {writer, keys, writer.iota(Direction::Cols, keys.type().cols, Element::Int) + 1};
  }

  void keep(Value condition) {
    keys = select(condition, keys, writer.real(-kInfinity));
    places = select(condition, places, writer.integer(kNowhere));
  }

  Best take() {
    const Best best = best_of(writer, keys, places);
    const Value is_taken = equal(places, best.place);
    keys = select(is_taken, writer.real(-kInfinity), keys);
    places = select(is_taken, writer.integer(kNowhere), places);
    return best;
  }
};

/// Leaves in the running only the columns of the groups whose two best have the greatest sums.
void keep_best_groups(Candidates& candidates, const op::TopK& top) {
  TaskWriter& writer = candidates.writer;
  const Axis cols = candidates.keys.type().cols;
  const int64_t size = cols.size / top.groups;
  Builder::Values sums;
  for (int64_t group = 0; group < top.groups; ++group) {
    Candidates members = Candidates::all_of(
        writer, writer.slice(candidates.keys, Direction::Cols, group * size, size));
    const Value best = members.take().key;
    sums.push_back(size == 1 ? best : best + members.take().key);
  }
  Candidates groups = Candidates::all_of(writer, rank_key(writer.concat(Direction::Cols, sums)));
  const Value column = writer.iota(Direction::Cols, cols, Element::Int);
  Value kept = writer.integer(0);
  for (int64_t rank = 0; rank < top.kept_groups; ++rank) {
    const Value end = groups.take().place * size;
    kept = select(both(end - size <= column, column < end), writer.integer(1), kept);
  }
  candidates.keep(equal(kept, writer.integer(1)));
}

void write_top_k(TaskWriter& writer) {
  const NodeId id = writer.task().anchor;
  const Node& node = writer.graph()[id];
  const auto& top = node.as<op::TopK>();
  const Range rows = writer.row_block();
  const Range all = writer.whole(writer.graph()[node.operands[0]].type.cols);

  Candidates candidates =
      Candidates::all_of(writer, rank_key(writer.real_tile(node.operands[0], rows, all)));
  if (top.kept_groups < top.groups) keep_best_groups(candidates, top);
  Builder::Values chosen;
  for (int64_t rank = 0; rank < top.count; ++rank) chosen.push_back(candidates.take().place);
  writer.define(id, rows, writer.whole(top.count), writer.concat(Direction::Cols, chosen));
  writer.store_results(rows, writer.whole(top.count));
}

}  // namespace

void write_select(TaskWriter& writer) {
  writer.graph()[writer.task().anchor].is<op::TopK>() ? write_top_k(writer) : write_argmax(writer);
}

Value pick(TaskWriter& writer, const Node& node, Range rows) {
  const Value x =
      writer.tile(node.operands[0], rows, writer.whole(writer.graph()[node.operands[0]].type.cols));
  const Value wanted = writer.tile(node.operands[1], rows, writer.whole(node.type.cols));
  const Value places = writer.iota(Direction::Cols, x.type().cols, Element::Int) + 1;
  Builder::Values picked;
  for (int64_t index = 0; index < node.type.cols; ++index) {
    const Value is_wanted = equal(places, writer.slice(wanted, Direction::Cols, index, 1));
    picked.push_back(writer.reduce(Primitive::Add, select(is_wanted, x, x.like(0))));
  }
  const Value result = writer.concat(Direction::Cols, picked);
  return node.type.kind == Kind::Real ? to_real(result) : result;
}

void store_maxima(TaskWriter& writer, const logos::Store& store, Value tile, Range rows,
                  Range cols) {
  const Task& task = writer.task();
  const Best best =
      best_of(writer, rank_key(tile), places_in(writer, task.domain.cols, rows, cols));
  if (task.phase == Phase::Whole) {
    return writer.store(writer.buffer_of(store.destination), rows.start, writer.integer(0),
                        best.place);
  }
  const int64_t run = task.domain.cols / task.heads;
  const auto [head, within] = writer.split(cols.start, run, task.domain.cols);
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
