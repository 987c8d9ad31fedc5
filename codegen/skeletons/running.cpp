// Running sums and maxima. A task takes a block of items along the axis at a time, for many lanes.
#include "codegen/skeletons/math.h"
#include "codegen/skeletons/skeletons.h"

namespace logos::tile {
namespace {

class RunningWriter {
 public:
  explicit RunningWriter(TaskWriter& writer)
      : writer_(writer),
        id_(writer.task().anchor),
        node_(writer.graph()[id_]),
        scan_(node_.as<op::Scan>()),
        is_along_rows_(scan_.axis == node_.type.rank() - 1),
        is_compensated_(scan_.reduction == op::Reduction::Sum && node_.type.kind == Kind::Real) {}

  void write() {
    if (is_along_rows_) return write_lanes(writer_.row_block());
    writer_.row_in_stack(writer_.integer(0));
    writer_.for_column_tiles([&](Range cols) { write_lanes(cols); });
  }

 private:
  /// The rows and the columns of some items of each lane.
  std::pair<Range, Range> place_of(Range lanes, Range items) {
    if (is_along_rows_) return {lanes, items};
    return {items.from(writer_.row_in_stack(items.start)), lanes};
  }

  /// Exchanges a tile of the tensor with one whose rows are items and whose columns are lanes.
  Value oriented(Value tile) { return is_along_rows_ ? writer_.transpose(tile) : tile; }

  Value read(NodeId operand, Range lanes, Range items) {
    const auto [rows, cols] = place_of(lanes, items);
    const int axis = writer_.task().row_axis != 0 ? writer_.task().row_axis : node_.type.row_axis();
    const Value tile = writer_.tile(operand, writer_.window_of(node_.type, rows, cols, axis));
    return oriented(writer_.broadcast(node_.type.kind == Kind::Real ? to_real(tile) : tile,
                                      rows.axis, cols.axis));
  }

  void write_lanes(Range lanes) {
    const Element element = element_of(node_.type.kind);
    const Value nothing = writer_.identity(
        scan_.reduction == op::Reduction::Sum ? Primitive::Add : Primitive::Max, element);
    // The second is what rounding has taken from the first.
    Builder::Values total{writer_.broadcast(nothing, {}, lanes.axis)};
    if (is_compensated_) total.push_back(total[0]);
    if (node_.operands.size() > 1) total[0] = read(node_.operands[1], lanes, writer_.whole(1));

    const Schedule& schedule = writer_.task().schedule;
    const int64_t block = is_along_rows_ ? schedule.tile_cols : schedule.tile_rows;
    const Value length = writer_.length(node_.type.shape[scan_.axis]);
    const Value in_blocks = length - length % block;
    for (const auto& [first, end, step] : {std::tuple(writer_.integer(0), in_blocks, block),
                                           std::tuple(in_blocks, length, int64_t{1})}) {
      if (first.id == end.id) continue;
      total = writer_.loop(first, end, step, total,
                           [&, step = step](Value start, const Builder::Values& before) {
                             return write_block(lanes, {start, {step}}, before);
                           });
    }
  }

  Builder::Values write_block(Range lanes, Range items, const Builder::Values& before) {
    const Pointwise combine = function_of(scan_.reduction);
    const Value x = read(node_.operands[0], lanes, items);
    Builder::Values partial{writer_.slice(x, Direction::Rows, 0, 1)};
    for (int64_t item = 1; item < items.axis.size; ++item) {
      partial.push_back(
          pointwise(combine, {partial.back(), writer_.slice(x, Direction::Rows, item, 1)}));
    }
    Value all = writer_.concat(Direction::Rows, partial);
    if (is_compensated_) all = all + before[1];
    const auto [rows, cols] = place_of(lanes, items);
    writer_.define(id_, rows, cols, oriented(pointwise(combine, {before[0], all})));
    writer_.store_results(rows, cols);

    const Value total = pointwise(combine, {before[0], partial.back()});
    if (!is_compensated_) return {total};
    // Past an infinity, what was lost is NaN.
    const Value lost = pointwise(Pointwise::AddError, {before[0], partial.back()});
    return {total, before[1] + select(equal(lost, lost), lost, lost.like(0))};
  }

  TaskWriter& writer_;
  NodeId id_;
  const Node& node_;
  const op::Scan& scan_;
  bool is_along_rows_;
  bool is_compensated_;
};

}  // namespace

void write_running(TaskWriter& writer) { RunningWriter(writer).write(); }

}  // namespace logos::tile
