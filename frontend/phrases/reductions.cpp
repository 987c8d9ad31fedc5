// The phrases that go along axes: sums, means and extremes, their running forms, and sorting.
#include "frontend/phrases/phrases.h"
#include "ir/body.h"

namespace logos::frontend {
namespace {

using op::Reduction;

enum class Statistic : uint8_t { Sum, Mean, Largest, Smallest };

/// The same items in the opposite order. Unlike -x, -1 - x cannot wrap.
TensorRef reversed_order(Builder& builder, const TensorRef& x) {
  return x->type.kind == Kind::Int ? builder.map(Pointwise::Subtract, {int64_t{-1}, x})
                                   : builder.map(Pointwise::Negate, {x});
}

/// How many items there are along some axes, as a Real.
Value count_along(Builder& builder, const TensorType& type, Axes axes) {
  Shape extents;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (has_axis(axes, axis)) extents.push_back(type.shape[axis]);
  }
  const Position count = product_of(extents);
  if (count.scalar == kNone) return static_cast<double>(count.offset);
  Graph body;
  BodyBuilder add(body);
  NodeId product = add.integer(1);
  for (const Extent& extent : extents)
    product = add.map(Pointwise::Multiply, {product, add.run_time(extent.actual())});
  // Every op has an operand, even one that reads none.
  return builder.add(op::Formula{}, {builder.constant(Tensor(DType::F32, 1, 1))},
                     TensorType::of(Kind::Real, {}), add.finish(product));
}

/// The axes stay, with a length of 1.
TensorRef reduce(Builder& builder, const TensorRef& x, Statistic statistic, Axes axes) {
  if (statistic == Statistic::Smallest) {
    return reversed_order(builder,
                          reduce(builder, reversed_order(builder, x), Statistic::Largest, axes));
  }
  const op::Reduce reduce{statistic == Statistic::Largest ? Reduction::Max : Reduction::Sum, axes};
  if (statistic != Statistic::Mean)
    return builder.add(reduce, {x}, reduced(x->type, axes, x->type.kind));
  const TensorRef sum = builder.add(reduce, {x}, reduced(x->type, axes, Kind::Real));
  return builder.map(Pointwise::Divide, {sum, count_along(builder, x->type, axes)});
}

Value of_each_row(Call& call, Statistic statistic) {
  const TensorRef& x = call.with_axes("X", 1);
  return reduce(call.builder(), x, statistic, 1U << (x->type.rank() - 1));
}

Value over_axes(Call& call, Statistic statistic) {
  const TensorRef& x = call.with_axes("X", 1);
  Axes axes = call.has("AXES") ? 0 : (1U << x->type.rank()) - 1;
  if (call.has("AXES")) {
    for (const int axis : call.axes("AXES", "X")) axes |= 1U << axis;
  }
  const TensorRef result = reduce(call.builder(), x, statistic, axes);
  if (call.has_clause("keeping")) return result;
  const TensorRef dropped = call.builder().drop_axes(result, axes);
  dropped->reduced_from = x;
  return dropped;
}

Value running(Call& call, Reduction reduction) {
  const TensorRef& x = call.with_axes("X", 1);
  const std::vector<int> axes =
      call.has("AXIS") ? call.axes("AXIS", "X") : std::vector{x->type.rank() - 1};
  if (axes.size() > 1) call.fail(Fault::Malformed, "AXIS", {}, "one axis", axes.size());
  return call.builder().add(op::Scan{reduction, axes[0]}, {x}, x->type);
}

/// A NaN counts as the largest.
Value sorted(Call& call) {
  Builder& builder = call.builder();
  const TensorRef& x = call.with_axes("X", 1);
  const TensorType columns = with_kind(x->type, Kind::Int);
  TensorRef order = builder.add(op::TopK{columns.cols()}, {x}, columns);
  const std::string way = call.has("WAY") ? call.text("WAY") : "ascending";
  if (way == "ascending") {
    order = builder.add(reversing(columns), {order}, columns);
  } else if (way != "descending") {
    call.fail(Fault::Malformed, "WAY", {}, "`ascending` or `descending`", call.label("WAY"));
  }
  return builder.add(op::Pick{}, {x, order}, x->type);
}

Value argmax(Call& call) {
  return PendingInt{call.builder().add(op::Argmax{}, {call.tensor("X")}, {Kind::Int})};
}

}  // namespace

void add_reduction_phrases(Vocabulary& vocabulary) {
  struct Words {
    Statistic statistic;
    std::string of_rows;
    std::string of_axes;
  };
  for (const Words& words : std::vector<Words>{{Statistic::Sum, "sums", "sum"},
                                               {Statistic::Mean, "means", "mean"},
                                               {Statistic::Largest, "maxima", "largest"},
                                               {Statistic::Smallest, "minima", "smallest"}}) {
    const Statistic statistic = words.statistic;
    vocabulary.add("the row " + words.of_rows + " of <X>",
                   [statistic](Call& call) { return of_each_row(call, statistic); });
    vocabulary.add("the " + words.of_axes + " of <X> [over|along <^AXES>] [keeping its|the axes]",
                   [statistic](Call& call) { return over_axes(call, statistic); });
  }
  vocabulary.add("the running sums of <X> [along|over <^AXIS>]",
                 [](Call& call) { return running(call, Reduction::Sum); });
  vocabulary.add("the running maxima of <X> [along|over <^AXIS>]",
                 [](Call& call) { return running(call, Reduction::Max); });
  vocabulary.add("<X> sorted [in <'WAY> order]", Level::Product, sorted);
  vocabulary.add("argmax of <X>", argmax);
}

}  // namespace logos::frontend
