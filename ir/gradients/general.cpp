// Gradients of the general ops.
#include <algorithm>

#include "ir/gradients/backward.h"
#include "ir/gradients/formula.h"
#include "ir/gradients/maxima.h"

namespace logos::gradients {
namespace {

Gradients by_body(const Step& step) {
  FormulaGradient formula(step.y, spread(step.gradient, step.y.type().shape));
  const std::vector<Expr> operands = step.y.operands();
  Gradients all;
  for (auto operand = operands.begin(); operand != operands.end(); ++operand) {
    const bool is_repeat = std::find(operands.begin(), operand, *operand) != operand;
    all.push_back(is_repeat ? Expr{} : formula.of(*operand));
  }
  return all;
}

Expr flipped(Expr x, int axis) {
  const Shape shape = x.type().shape;
  return formula(*x.graph, shape, [&](NewBody& body, Place place) {
    place[axis] = body.length(shape[axis]) + 1 - place[axis];
    return body.at(x, place);
  });
}

/// A number from 1 for each place, which rises along the axes in `axes`.
Expr numbered(Graph& tape, const Shape& shape, Axes axes) {
  return formula(tape, shape, [&](NewBody& body, const Place& place) {
    Expr number = body.integer(1);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (has_axis(axes, axis)) number = (number - 1) * shape[axis].size + place[axis];
    }
    return number;
  });
}

/// The gradient of a slice that takes `keep` columns after `skip` of every `unit`.
Expr unsliced(Expr gradient, int64_t keep, int64_t skip, int64_t unit) {
  const Expr runs = with_runs(gradient, gradient.type().cols() / keep);
  return without_runs(
      formula(*runs.graph, with_width(runs.type(), unit).shape, [&](NewBody& body, Place place) {
        place.back() = place.back() - skip;
        return body.at(runs, place, 1U << (place.size() - 1));
      }));
}

}  // namespace

Gradients rule(const op::Formula& /*op*/, const Step& step) {
  const Node node = step.y.node();
  if (!has_sums_in_maxima(*node.body)) return by_body(step);
  return through(step.y.operands(), [&](const std::vector<Expr>& in) -> Spelling {
    return {{with_stored_sums(*node.body, in, node.type.shape), step.gradient}};
  });
}

Gradients rule(const op::Contract& /*contract*/, const Step& step) { return by_body(step); }

Gradients rule(const op::View& view, const Step& step) {
  const TensorType from = step.operand(0).type();
  const TensorType to = step.y.type();
  if (view.form == op::View::Form::Reshape && step.gradient.type().items() == 1)
    return {reshaped(step.gradient, {})};
  const Expr gradient = spread(step.gradient, to.shape);
  if (view.form == op::View::Form::Reshape) return {reshaped(gradient, from.shape)};
  const std::vector<op::Index::Term>& terms = view.map.back().terms;
  if (view.form == op::View::Form::Slice && !terms.empty() && terms.front().divisor > 1)
    return {unsliced(gradient, terms.front().divisor, view.map.back().offset.offset,
                     terms.front().factor)};
  return by_body(step);
}

Gradients rule(const op::Reduce& reduce, const Step& step) {
  if (reduce.reduction == op::Reduction::Sum) return {step.gradient};
  // Equal items share it.
  const Expr is_largest = equal(step.operand(0), step.y);
  return {where(is_largest, step.gradient / map(Pointwise::Max, summed(is_largest, reduce.axes), 1),
                0)};
}

Gradients rule(const op::Scan& scan, const Step& step) {
  const Axes axis = 1U << scan.axis;
  const TensorType type = step.y.type();
  const bool has_start = step.y.operands().size() > 1;
  if (scan.reduction == op::Reduction::Sum) {
    return {flipped(make(scan, {flipped(step.gradient, scan.axis)}, type), scan.axis),
            has_start ? summed(step.gradient, axis) : Expr{}};
  }
  // As in PyTorch, the latest of equal items is the maximum. A source of 0 is the start.
  const Expr marks =
      where(equal(step.operand(0), step.y), numbered(step.tape(), type.shape, axis), 0);
  const Expr sources = make(scan, {marks}, marks.type());
  const Gradients of_items =
      through({step.operand(0)}, [&](const std::vector<Expr>& in) -> Spelling {
        return {{formula(step.tape(), type.shape,
                         [&](NewBody& body, Place place) {
                           place[scan.axis] = body.at(sources, place);
                           return body.at(in[0], place, axis);
                         }),
                 step.gradient}};
      });
  return {of_items[0],
          has_start ? summed(where(equal(sources, 0), step.gradient, 0), axis) : Expr{}};
}

Gradients rule(const op::Gather& /*gather*/, const Step& step) {
  const TensorType table = step.operand(0).type();
  const int64_t count = step.operand(1).type().cols();
  const auto as_rows = [&](Expr x) { return count == 1 ? x : with_runs(x, count); };
  const Expr ids = step.operand(1).type().rank() == 0 ? reshaped(step.operand(1), {{}, {}})
                                                      : as_rows(step.operand(1));
  return {make(op::SetRows{.first_row = {}, .adds = true},
               {zeros(step.tape(), table),
                reshaped(as_rows(step.gradient), with_width(ids.type(), table.cols()).shape), ids},
               table)};
}

Gradients rule(const op::Pick& /*pick*/, const Step& step) {
  const Expr columns = step.operand(1);
  if (columns.type().cols() == 1) {
    const Shape row{step.operand(0).type().from_end(1)};
    return {where(equal(columns, numbered(step.tape(), row, 1)), step.gradient, 0)};
  }
  return through({step.operand(0)}, [&](const std::vector<Expr>& in) -> Spelling {
    return {{formula(step.tape(), step.y.type().shape,
                     [&](NewBody& body, Place place) {
                       place.back() = body.at(columns, place);
                       return body.at(in[0], place);
                     }),
             step.gradient}};
  });
}

Gradients rule(const op::SetRows& write, const Step& step) {
  const TensorType table = step.y.type();
  const TensorType block = step.operand(1).type();
  const Expr gradient = step.gradient;
  if (write.wraps) {
    const Expr rows = formula(step.tape(), block.shape, [&](NewBody& body, const Place& place) {
      const Expr row = (place[0] - 1 + body.number(write.first_row)) % table.rows() + 1;
      return body.at(gradient, {row, place[1]});
    });
    const Expr rest = formula(step.tape(), table.shape, [&](NewBody& body, const Place& place) {
      const Expr distance = (place[0] - 1 - body.number(write.first_row)) % table.rows();
      return where(distance < body.number(block.actual_rows()), 0, body.at(gradient, place));
    });
    return {rest, rows};
  }
  if (step.y.operands().size() == 2) {
    if (block.shape == table.shape) return {write.adds ? gradient : Expr{}, gradient};
    const Expr matrix =
        table.rank() == 2 ? gradient : reshaped(gradient, {{table.rows()}, {table.cols()}});
    const Expr rows = make(rows_from(write.first_row), {matrix},
                           TensorType::of(Kind::Real, {block.from_end(2), block.from_end(1)}));
    const Expr rest =
        formula(step.tape(), matrix.type().shape, [&](NewBody& body, const Place& place) {
          const Expr row = place[0] - body.number(write.first_row);
          return where(both(1 <= row, row <= body.number(block.actual_rows())), 0,
                       body.at(matrix, place));
        });
    return {write.adds ? gradient : reshaped(rest, table.shape), reshaped(rows, block.shape)};
  }
  const Expr ids = step.operand(2);
  const Expr rows = make(op::Gather{}, {gradient, ids}, with_kind(block, Kind::Real));
  if (write.adds) return {gradient, rows};
  // Of two writes to one row, only the later counts.
  const Expr turns = numbered(step.tape(), ids.type().shape, ~Axes{0});
  const TensorType column = with_width(table, 1, Kind::Int);
  const Expr latest = make(op::SetRows{}, {zeros(step.tape(), column), turns, ids}, column);
  return {where(latest, 0, gradient),
          where(equal(make(op::Gather{}, {latest, ids}, ids.type()), turns), rows, 0)};
}

Gradients rule(const op::Join& join, const Step& step) {
  const int64_t first = step.operand(0).type().cols() / join.heads;
  const int64_t unit = step.y.type().cols() / join.heads;
  return {reshaped(sliced(step.gradient, first, 0, unit), step.operand(0).type().shape),
          reshaped(sliced(step.gradient, unit - first, first, unit), step.operand(1).type().shape)};
}

}  // namespace logos::gradients
