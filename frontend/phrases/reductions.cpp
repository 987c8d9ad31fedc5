// Sums, means and extremes along axes, and their running forms.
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
  Axes axes = 0;
  for (const int axis : axes_in(call, "AXES", "X")) axes |= 1U << axis;
  if (axes == 0) return call.tensor("X");
  return reduce(call.builder(), call.tensor("X"), statistic, axes);
}

Value running(Call& call, Reduction reduction) {
  const TensorRef& x = call.with_axes("X", 1);
  const std::vector<int> axes = call.axes("AXIS", "X");
  if (axes.size() > 1) call.fail(Fault::Malformed, "AXIS", {}, "one axis", axes.size());
  return call.builder().add(op::Scan{reduction, axes[0]}, {x}, x->type);
}

Value argmax(Call& call) {
  return PendingInt{call.builder().add(op::Argmax{}, {call.tensor("X")}, {Kind::Int})};
}

}  // namespace

void add_reduction_phrases(Vocabulary& vocabulary) {
  const auto of_rows = [](Statistic statistic) {
    return [statistic](Call& call) { return of_each_row(call, statistic); };
  };
  vocabulary.start_subject("Sums and statistics");
  vocabulary.add("the row sums of <X>", of_rows(Statistic::Sum))
      .about("The sum of each row, as a column.", "the row sums of X => X.sum(-1, keepdim=True)");
  vocabulary.add("the row means of <X>", of_rows(Statistic::Mean))
      .about("The mean of each row, as a column.",
             "the row means of X => X.mean(-1, keepdim=True)");
  vocabulary.add("the row maxima of <X>", of_rows(Statistic::Largest))
      .about("The largest item of each row, as a column.",
             "the row maxima of X => X.amax(-1, keepdim=True)");
  vocabulary.add("the row minima of <X>", of_rows(Statistic::Smallest))
      .about("The smallest item of each row, as a column.",
             "the row minima of X => X.amin(-1, keepdim=True)");
  vocabulary
      .add("the running sums of <X> along <^AXIS>",
           [](Call& call) { return running(call, Reduction::Sum); })
      .about("The sum so far along that axis.",
             "the running sums of T along axis 2 => T.cumsum(1)");
  vocabulary
      .add("the running maxima of <X> along <^AXIS>",
           [](Call& call) { return running(call, Reduction::Max); })
      .about("The largest item so far along that axis.",
             "the running maxima of T along axis 2 => T.cummax(1).values");
  vocabulary.start_subject("Sorting and searching");
  vocabulary.add("argmax of <X>", argmax)
      .about("The flat index of the whole tensor's first maximum.",
             "argmax of P => P.argmax().view(1, 1) + 1");
}

void add_reduction_primitives(Vocabulary& vocabulary) {
  const auto of_axes = [](Statistic statistic) {
    return [statistic](Call& call) { return over_axes(call, statistic); };
  };
  vocabulary.add("sum_along(<X>, <AXES>)", of_axes(Statistic::Sum));
  vocabulary.add("mean_along(<X>, <AXES>)", of_axes(Statistic::Mean));
  vocabulary.add("largest_along(<X>, <AXES>)", of_axes(Statistic::Largest));
  vocabulary.add("smallest_along(<X>, <AXES>)", of_axes(Statistic::Smallest));
}

}  // namespace logos::frontend
