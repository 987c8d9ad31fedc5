#include <algorithm>

#include "codegen/skeletons/skeletons.h"
#include "codegen/skeletons/sums.h"

namespace logos::tile {
namespace {

/// One run of a node's columns, to be reduced whole or, if it is too wide for a tile, in steps.
struct Segment {
  TaskWriter& writer;
  NodeId source;
  Range rows;
  Range cols;
  bool is_divisible;  ///< Whether the source can be asked for any part of the run.
  Element element = Element::Real;

  Value reduce(Primitive primitive, const std::function<Value(Value)>& term) const {
    const auto of = [&](Range part) {
      const Value x = writer.tile(source, rows, part);
      return writer.reduce(primitive, term(element == Element::Real ? to_real(x) : x));
    };
    const Limits& limits = writer.limits();
    const bool keeps_tiles_fixed = limits.sizes_are_arguments && is_divisible;
    if (cols.axis.size <= limits.max_tile_cols && !keeps_tiles_fixed) return of(cols);
    const auto take_in = [&](Range part, Value total) {
      return writer.apply(primitive, {total, of(part.from(cols.start + part.start))});
    };
    const Value start = writer.broadcast(writer.identity(primitive, element), rows.axis, {});
    if (primitive == Primitive::Add) {
      return writer.sum_in_steps(cols.axis, limits.reduction_step(), 1, start, take_in);
    }
    return writer.for_steps(cols.axis, limits.reduction_step(), {start},
                            [&](Range part, const Builder::Values& total) {
                              return Builder::Values{take_in(part, total[0])};
                            })[0];
  }

  Value sum(const std::function<Value(Value)>& term) const { return reduce(Primitive::Add, term); }
  Value mean(const std::function<Value(Value)>& term) const {
    return sum(term) / to_real(cols.axis.count == kNone ? writer.size(cols.axis.size)
                                                        : Value{&writer, cols.axis.count});
  }
};

Value itself(Value x) { return x; }
Value square(Value x) { return x * x; }

/// All that a norm needs of its whole segment: what to subtract, if anything, and then its scale.
Builder::Values statistics_of(const op::Norm& norm, const Segment& segment) {
  switch (norm.kind) {
    case op::NormKind::Rms: return {1 / sqrt(segment.mean(square) + norm.epsilon)};
    case op::NormKind::L2: return {1 / sqrt(segment.sum(square) + norm.epsilon)};
    case op::NormKind::Layer: {
      // Two passes, since E[x^2] - E[x]^2 cancels when the mean dwarfs the spread. The second also
      // finds how far rounding has left the first from the mean.
      const Value centre = segment.mean(itself);
      const Value offset = segment.mean([&](Value part) { return part - centre; });
      const Value spread = segment.mean([&](Value part) { return square(part - centre); });
      const Value variance = max(spread.like(0), spread - square(offset));
      return {centre, offset, 1 / sqrt(variance + norm.epsilon)};
    }
    case op::NormKind::Softmax: break;
  }
  const Value peak = segment.reduce(Primitive::Max, itself);
  return {peak, segment.sum([&](Value part) { return exp(part - peak); })};
}

Value normalized(op::NormKind kind, const Builder::Values& statistics, Value x) {
  for (const Value part : std::span(statistics).first(statistics.size() - 1)) x = x - part;
  return kind == op::NormKind::Softmax ? exp(x) / statistics.back() : x * statistics.back();
}

}  // namespace

void write_tiles(TaskWriter& writer) {
  const Range rows = writer.row_block();
  const auto write = [&](Range part) {
    writer.for_column_tiles([&](Range cols) { writer.store_results(part, cols); });
  };
  const std::vector<logos::Store>& stores = writer.task().stores;
  const auto ring = std::ranges::find_if(stores, [&](const logos::Store& store) {
    return writes_to_ring(writer.graph()[store.destination]);
  });
  if (ring == stores.end() || rows.axis.size == 1) return write(rows);

  // A store is one rectangle, so a tile that crosses the ring's end is computed in two passes.
  const int64_t size = writer.graph()[ring->destination].type.rows();
  const Value first = writer.position(ring->destination, "first_row", ring->first_row);
  const Value room = size - (rows.start + first) % size;
  const Value count = writer.count_of(rows.axis);
  const Value passes = select(room < count, writer.integer(2), writer.integer(1));
  writer.for_each(writer.integer(0), passes, 1, [&](Value pass) {
    const Value height = select(pass < 1, min(room, count), count - room);
    write({rows.start + pass * room, {rows.axis.size, height.id}});
  });
}

Value normalize(TaskWriter& writer, NodeId id, Range rows, Range cols) {
  const Node& node = writer.graph()[id];
  const auto& norm = node.as<op::Norm>();
  const Range all = norm.segment == node.type.cols() ? writer.whole(node.type.from_end(1))
                                                     : writer.whole(norm.segment);
  const bool is_whole = cols.axis == all.axis;
  const auto [head, within] = writer.split(cols.start, norm.segment, node.type.cols());
  const Segment segment{writer, node.operands[0], rows,
                        is_whole ? cols : all.from(head * norm.segment), !is_whole};

  const Value x = writer.real_tile(node.operands[0], rows, cols);
  // Were each tile to find its own, a chain of wide norms would double its code with every link.
  const Builder::Values statistics =
      writer.statistics(id, rows, segment.cols, [&] { return statistics_of(norm, segment); });
  Value y = normalized(norm.kind, statistics, x);
  const Range weights = is_whole ? all : cols.from(within);
  if (node.operands.size() > 1) y = y * writer.real_tile(node.operands[1], rows, weights);
  if (node.operands.size() > 2) y = y + writer.real_tile(node.operands[2], rows, weights);
  return y;
}

Value reduce_rows(TaskWriter& writer, const Node& node, Range rows) {
  const Segment row{writer,
                    node.operands[0],
                    rows,
                    writer.whole(writer.graph()[node.operands[0]].type.from_end(1)),
                    !writer.computes(node.operands[0]),
                    element_of(node.type.kind)};
  if (node.as<op::Reduce>().reduction == op::Reduction::Sum) return row.sum(itself);
  if (node.type.kind == Kind::Int) return row.reduce(Primitive::Max, itself);
  const Value nan_or_zero = row.sum([](Value x) { return select(equal(x, x), x.like(0), x); });
  return row.reduce(Primitive::Max, itself) + nan_or_zero;
}

Value rotate(TaskWriter& writer, NodeId id, Range rows, Range cols) {
  const Node& node = writer.graph()[id];
  const auto& rope = node.as<op::Rope>();
  const int64_t half = writer.graph()[node.operands[1]].type.cols();
  Range table_rows = rows;
  if (!node.type.is_one_row() && node.type.from_end(2).size != node.type.rows()) {
    table_rows.start = rows.start % writer.length(node.type.from_end(2));
  }
  if (rope.first_row)
    table_rows.start = table_rows.start + writer.position(id, "position", *rope.first_row);
  const bool is_whole = cols.axis.size == rope.head_width;
  const TaskWriter::Halves& halves = writer.halves();
  const Range angles = is_whole ? writer.whole(half) : cols.from(halves.within);
  const Value cos = writer.real_tile(node.operands[1], table_rows, angles);
  const Value sin = writer.real_tile(node.operands[2], table_rows, angles);

  const Value head = writer.real_tile(node.operands[0], rows, is_whole ? cols : halves.low);
  const Value low = is_whole ? writer.slice(head, Direction::Cols, 0, half) : head;
  const Value high = is_whole ? writer.slice(head, Direction::Cols, half, half)
                              : writer.real_tile(node.operands[0], rows, halves.high);
  Builder::Values parts{low * cos - high * sin, low * sin + high * cos};
  if (!is_whole) return parts[cols.start.id == halves.low.start.id ? 0 : 1];
  if (rope.head_width > 2 * half) {
    parts.push_back(writer.slice(head, Direction::Cols, 2 * half, rope.head_width - 2 * half));
  }
  return writer.concat(Direction::Cols, parts);
}

Value mix_heads(TaskWriter& writer, const Node& node, Range rows, Range cols) {
  const int64_t heads = writer.graph()[node.operands[1]].type.cols();
  const Value zero = writer.broadcast(writer.real(0), rows.axis, cols.axis);
  return writer.sum_in_steps({heads}, 1, kTermsInRun, zero, [&](Range head, Value sum) {
    const Value x = writer.real_tile(node.operands[0], rows,
                                     cols.from(head.start * node.type.cols() + cols.start));
    return sum + x * writer.real_tile(node.operands[1], rows, head);
  });
}

Value gather_rows(TaskWriter& writer, NodeId id, Range rows, Range cols) {
  const Node& node = writer.graph()[id];
  const NodeId table = node.operands[0];
  const auto [which, within] =
      writer.split(cols.start, writer.graph()[table].type.cols(), node.type.cols());
  const Value row = writer.index_at(node.operands[1], rows.start, which);
  const auto panels = writer.task().panels.find(id);
  if (panels == writer.task().panels.end())
    return writer.tile(table, rows.from(row), cols.from(within));
  return writer.transpose(
      writer.load(writer.buffer(panels->second), cols.from(within), rows.from(row)));
}

Value sum_ranks(TaskWriter& writer, NodeId id, Range rows, Range cols) {
  const Node& node = writer.graph()[id];
  const int64_t ranks = node.as<op::RankSum>().ranks;
  if (ranks == 1) return writer.real_tile(node.operands[0], rows, cols);
  const int all = writer.buffer(writer.task().gathered.at(id));
  const Value zero = writer.broadcast(writer.real(0), rows.axis, cols.axis);
  return writer.for_steps({ranks}, 1, {zero}, [&](Range rank, const Builder::Values& sum) {
    const Range own = rows.from(rank.start * writer.row_count(node.type) + rows.start);
    return Builder::Values{sum[0] + to_real(writer.load(all, own, cols))};
  })[0];
}

}  // namespace logos::tile
