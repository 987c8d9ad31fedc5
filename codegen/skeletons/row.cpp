#include <limits>

#include "codegen/skeletons/skeletons.h"

namespace logos::tile {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// One run of a node's columns, to be reduced whole or, if it is too wide for a tile, in steps.
struct Segment {
  TaskWriter& writer;
  NodeId source;
  Range rows;
  Range cols;
  bool is_divisible;  ///< Whether the source can be asked for any part of the run.

  Value reduce(Primitive primitive, const std::function<Value(Value)>& term) const {
    const auto of = [&](Range part) {
      return writer.reduce(primitive, term(writer.real_tile(source, rows, part)));
    };
    const Limits& limits = writer.limits();
    const bool keeps_tiles_fixed = limits.sizes_are_arguments && is_divisible;
    if (cols.axis.size <= limits.max_tile_cols && !keeps_tiles_fixed) return of(cols);
    const Value start =
        writer.broadcast(writer.real(primitive == Primitive::Add ? 0 : -kInfinity), rows.axis, {});
    return writer.for_steps(cols.axis.size, limits.reduction_step(), {start},
                            [&](Range part, const Builder::Values& total) {
                              return Builder::Values{writer.apply(
                                  primitive, {total[0], of(part.from(cols.start + part.start))})};
                            })[0];
  }

  Value sum(const std::function<Value(Value)>& term) const { return reduce(Primitive::Add, term); }
  Value mean(const std::function<Value(Value)>& term) const {
    return sum(term) / to_real(writer.size(cols.axis.size));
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
      // Two passes, since E[x^2] - E[x]^2 cancels when the mean dwarfs the spread.
      const Value mean = segment.mean(itself);
      const Value variance = segment.mean([&](Value part) { return square(part - mean); });
      return {mean, 1 / sqrt(variance + norm.epsilon)};
    }
    case op::NormKind::Softmax: break;
  }
  const Value peak = segment.reduce(Primitive::Max, itself);
  return {peak, segment.sum([&](Value part) { return exp(part - peak); })};
}

Value normalized(op::NormKind kind, const Builder::Values& statistics, Value x) {
  if (statistics.size() > 1) x = x - statistics.front();
  return kind == op::NormKind::Softmax ? exp(x) / statistics.back() : x * statistics.back();
}

}  // namespace

void write_tiles(TaskWriter& writer) {
  const Range rows = writer.row_block();
  writer.for_column_tiles([&](Range cols) { writer.store_results(rows, cols); });
}

Value normalize(TaskWriter& writer, NodeId id, Range rows, Range cols) {
  const Node& node = writer.graph()[id];
  const auto& norm = node.as<op::Norm>();
  const bool is_whole = cols.axis == Axis{norm.segment};
  const auto [head, within] = writer.split(cols.start, norm.segment, node.type.cols);
  const Segment segment{writer, node.operands[0], rows,
                        is_whole ? cols : Range{head * norm.segment, {norm.segment}}, !is_whole};

  const Value x = writer.real_tile(node.operands[0], rows, cols);
  // Were each tile to find its own, a chain of wide norms would double its code with every link.
  const Builder::Values statistics =
      writer.statistics(id, rows, segment.cols, [&] { return statistics_of(norm, segment); });
  Value y = normalized(norm.kind, statistics, x);
  const Range weights = is_whole ? writer.whole(norm.segment) : cols.from(within);
  if (node.operands.size() > 1) y = y * writer.real_tile(node.operands[1], rows, weights);
  if (node.operands.size() > 2) y = y + writer.real_tile(node.operands[2], rows, weights);
  return y;
}

Value reduce_rows(TaskWriter& writer, const Node& node, Range rows) {
  const Segment row{writer, node.operands[0], rows,
                    writer.whole(writer.graph()[node.operands[0]].type.cols),
                    !writer.computes(node.operands[0])};
  if (node.as<op::RowReduce>().reduction == op::Reduction::Sum) return row.sum(itself);
  const Value nan_or_zero = row.sum([](Value x) { return select(equal(x, x), x.like(0), x); });
  return row.reduce(Primitive::Max, itself) + nan_or_zero;
}

Value rotate(TaskWriter& writer, NodeId id, Range rows, Range cols) {
  const Node& node = writer.graph()[id];
  const auto& rope = node.as<op::Rope>();
  const int64_t half = writer.graph()[node.operands[1]].type.cols;
  const Range table_rows =
      rope.first_row ? rows.from(rows.start + writer.position(id, "position", *rope.first_row))
                     : rows;
  const Value cos = writer.real_tile(node.operands[1], table_rows, writer.whole(half));
  const Value sin = writer.real_tile(node.operands[2], table_rows, writer.whole(half));

  const Value head = writer.real_tile(node.operands[0], rows, cols);
  const Value low = writer.slice(head, Direction::Cols, 0, half);
  const Value high = writer.slice(head, Direction::Cols, half, half);
  Builder::Values parts{low * cos - high * sin, low * sin + high * cos};
  if (rope.head_width > 2 * half) {
    parts.push_back(writer.slice(head, Direction::Cols, 2 * half, rope.head_width - 2 * half));
  }
  return writer.concat(Direction::Cols, parts);
}

Value mix_heads(TaskWriter& writer, const Node& node, Range rows, Range cols) {
  const int64_t heads = writer.graph()[node.operands[1]].type.cols;
  const Value zero = writer.broadcast(writer.real(0), rows.axis, cols.axis);
  return writer.for_steps(heads, 1, {zero}, [&](Range head, const Builder::Values& sum) {
    const Value x = writer.real_tile(node.operands[0], rows,
                                     cols.from(head.start * node.type.cols + cols.start));
    return Builder::Values{sum[0] + x * writer.real_tile(node.operands[1], rows, head)};
  })[0];
}

Value sum_ranks(TaskWriter& writer, NodeId id, Range rows, Range cols) {
  const Node& node = writer.graph()[id];
  const int64_t ranks = node.as<op::RankSum>().ranks;
  if (ranks == 1) return writer.real_tile(node.operands[0], rows, cols);
  const int all = writer.buffer(writer.task().gathered.at(id));
  const Value zero = writer.broadcast(writer.real(0), rows.axis, cols.axis);
  return writer.for_steps(ranks, 1, {zero}, [&](Range rank, const Builder::Values& sum) {
    const Range own = rows.from(rank.start * writer.row_count(node.type) + rows.start);
    return Builder::Values{sum[0] + to_real(writer.load(all, own, cols))};
  })[0];
}

}  // namespace logos::tile
