// Ranges along any axis: `X[:, 2:4]`, and what the prelude's slices are made of.
#include <fmt/format.h>

#include <algorithm>

#include "frontend/phrases/phrases.h"
#include "frontend/tracing/rewording.h"

namespace logos::frontend {
namespace {

/// `first` and `last` count from 1, or from -1 at the end, and both are included.
struct Range {
  int64_t first = 1;
  int64_t last = -1;
  int64_t step = 1;
};

TensorRef part_of(Builder& builder, const TensorRef& x, int axis, Range range, const Span& span) {
  const Extent& extent = x->type.shape[axis];
  if (range.first == 1 && range.last == -1 && range.step == 1) return x;
  if (!extent.is_fixed())
    fail(Fault::RunTimeRows, span, "the axis that it cuts", builder.spelled(extent));
  for (int64_t* end : {&range.first, &range.last}) {
    if (*end == 0 || *end > extent.size || *end < -extent.size) {
      fail(Fault::NoSuchItem, span, *end, extent.size,
           fmt::format("the {} of a {} tensor", axis_noun(x->type.rank(), axis),
                       builder.shape_of(x->type)));
    }
    if (*end < 0) *end += extent.size + 1;
  }
  const bool is_backwards = range.step < 0;
  if (range.step == 0 || (is_backwards ? range.first < range.last : range.last < range.first))
    fail(Fault::NumberOutOfRange, span, "a range", "of at least one item", "empty");
  range.step = std::clamp(range.step, -extent.size, extent.size);
  TensorType type = x->type;
  type.shape[axis] = {(range.last - range.first) / range.step + 1};
  // Only a slice of the last axis stays within its rows.
  op::View view{axis + 1 == type.rank() ? op::View::Form::Slice : op::View::Form::Transpose};
  for (int each = 0; each < type.rank(); ++each) view.map.push_back({{{each}}});
  view.map[axis] = {{{axis, range.step}}, {range.first - 1}};
  return builder.add(view, {x}, type);
}

Range range_in(Call& call, const Expr& source, int64_t length) {
  const auto part = [&](const Expr* expr, int64_t otherwise) {
    if (expr == nullptr) return otherwise;
    return std::get<int64_t>(call.interpreter().evaluate_as(Base::Int, *expr, "an index"));
  };
  if (source.as<ListLiteral>() == nullptr) {
    const int64_t index = part(&source, 0);
    return {index, index};
  }
  if (source.operands.size() != 3) call.interpreter().evaluate_as(Base::Int, source, "an index");
  const int64_t step = part(source.operands[2], 1);
  const Range range{part(source.operands[0], step < 0 ? -1 : 1),
                    part(source.operands[1], step < 0 ? 1 : -1), step};
  const Span& sentence = call.builder().sentence();
  if (source.operands[1] != nullptr && range.last < 0) {
    Diagnostic diagnostic = diagnose(Fault::TwoReadings, source.span,
                                     "NumPy leaves the end of a range out, and LOGOS takes it in");
    for (const int64_t last : {length + range.last, length + range.last + 1})
      offer(diagnostic, sentence, source.operands[1]->span, std::to_string(last));
    throw Failure(std::move(diagnostic));
  }
  if (range.first == 0) {
    Diagnostic diagnostic =
        diagnose(Fault::NumberOutOfRange, source.span, "a range's start", "at least 1", 0);
    offer(diagnostic, sentence, source.operands[0]->span, "1");
    throw Failure(std::move(diagnostic));
  }
  return range;
}

/// An axis that has one index and no range goes away.
Value slice(Call& call) {
  TensorRef x = call.tensor("X");
  const std::vector<const Expr*>& place = call.operand("PLACE").operands;
  if (std::ssize(place) > x->type.rank()) {
    call.fail(Fault::Malformed, "PLACE", {"X"},
              fmt::format("no more than {} indices", x->type.rank()), place.size());
  }
  // One range is enough for a single row.
  const int first = place.size() == 1 && x->type.is_one_row() ? x->type.rank() - 1 : 0;
  Shape shape(x->type.shape.begin(), x->type.shape.begin() + first);
  for (int axis = first; axis < x->type.rank(); ++axis) {
    const Expr* source = axis - first < std::ssize(place) ? place[axis - first] : nullptr;
    if (source != nullptr)
      x = part_of(call.builder(), x, axis, range_in(call, *source, x->type.shape[axis].size),
                  source->span);
    if (source == nullptr || source->as<ListLiteral>() != nullptr)
      shape.push_back(x->type.shape[axis]);
  }
  return call.builder().reshape(x, shape);
}

}  // namespace

void add_slice_primitives(Vocabulary& vocabulary) {
  vocabulary.start_subject("Parts of a tensor");
  vocabulary.add("slice_of(<PLACE?>, <X>)", slice)
      .about("A range on each axis, from 1 and with both its ends. `:` is the whole axis.",
             "X[:, 2:4] => X[:, 1:4]")
      .role = Role::Slice;
  vocabulary.add("part_of(<X>, <AXIS>, <FIRST>, <LAST>, <STEP>)", [](Call& call) {
    const auto axis = static_cast<int>(call.integer("AXIS", 1, call.tensor("X")->type.rank()));
    return part_of(call.builder(), call.tensor("X"), axis - 1,
                   {call.integer("FIRST"), call.integer("LAST"), call.integer("STEP")},
                   call.expr().span);
  });
}

}  // namespace logos::frontend
