// Products, norms, reductions and rotation.
#include <fmt/format.h>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

Value matmul(Call& call) {
  const TensorRef& x = call.tensor("X");
  const TensorRef& weight = call.fixed_tensor("W");
  if (x->type.cols != weight->type.rows) {
    call.fail(Fault::InnerSizes, "W", {"X", "W"}, call.label("X"), x->type.cols, call.label("W"),
              weight->type.rows, "rows");
  }
  const int64_t heads = call.count("H");
  call.head_width("X", heads);
  return call.builder().add(
      op::Matmul{heads}, {x, weight},
      with_width(x->type, call.product(heads, weight->type.cols), common_kind(x, weight)));
}

Value projected(Call& call) {
  const TensorRef& x = call.tensor("X");
  const TensorRef& weight = call.fixed_tensor("W");
  const int64_t heads = call.count("H");
  const int64_t width = call.head_width("X", heads);
  if (width != weight->type.cols) {
    call.fail(Fault::InnerSizes, "W", {"X", "W"},
              (heads == 1 ? "" : "each head of ") + call.label("X"), width, call.label("W"),
              weight->type.cols, "columns");
  }
  call.divided("W", Extent::Rows, heads, "{} heads", "H");
  return call.builder().add(op::Matmul{heads, /*out_by_in=*/true}, {x, weight},
                            with_width(x->type, weight->type.rows, common_kind(x, weight)));
}

Value projected_in_each_head(Call& call) {
  const TensorRef& x = call.tensor("X");
  const int64_t heads = call.count("H");
  const int64_t width = call.head_width("X", heads);
  const TensorRef& weight =
      call.tensor_shaped("W", with_width(call.fixed_tensor("W")->type, width));
  return call.builder().add(
      op::Matmul{heads, /*out_by_in=*/true}, {x, weight},
      with_width(x->type, call.product(heads, weight->type.rows), common_kind(x, weight)));
}

/// Where the words that say how to cut the tensor go: before the epsilon, or else at the end.
std::string with_reading(Call& call, std::string_view reading) {
  std::string phrase = text_at(call.expr().span);
  const size_t epsilon =
      call.has("E") ? lowercase(phrase).rfind(" with epsilon") : std::string::npos;
  phrase.insert(std::min(epsilon, phrase.size()), reading);
  return text_with(call.builder().sentence(), call.expr().span, phrase);
}

/// How many items each segment of a norm has.
int64_t segment_of(Call& call, op::NormKind kind) {
  const TensorType& type = call.tensor("X")->type;
  if (call.has_clause("per") && call.has_clause("as")) {
    fail(Fault::Malformed, call.expr().span, "`per row` or `as a whole`", "both");
  }
  if (call.has_clause("per")) return call.head_width("X", call.count("H"));
  if (call.has_clause("as")) call.fixed_tensor("X");
  const bool cuts_whole =
      call.has("H") || call.has_clause("as") || (kind == op::NormKind::Rms && !call.has("W"));
  if (!cuts_whole) return type.cols;
  if (type.row_count == kNone) {
    const int64_t segment = call.divided("X", Extent::Items, call.count("H"), "{} heads", "H");
    if (type.cols % segment == 0 || call.has_clause("as")) return segment;
  }
  Diagnostic diagnostic = diagnose(Fault::SegmentSpansRows, call.expr().span, call.label("X"),
                                   call.builder().shape_of(type));
  if (type.cols % call.count("H") == 0) diagnostic.offers.push_back(with_reading(call, " per row"));
  if (type.row_count == kNone) diagnostic.offers.push_back(with_reading(call, " as a whole"));
  throw Failure(std::move(diagnostic));
}

Value norm(Call& call, op::NormKind kind) {
  Builder& builder = call.builder();
  const int64_t segment = segment_of(call, kind);
  const TensorType type = call.tensor("X")->type;
  std::vector<TensorRef> operands{call.tensor("X")};
  if (call.has("R")) operands[0] = map_slots(call, Pointwise::Add, {"X", "R"});
  const bool spans_rows = type.cols % segment != 0;
  if (spans_rows) {
    operands[0] = builder.reshape(operands[0], type.rows * type.cols / segment, segment);
  }
  for (const Call::SlotName slot : {"W", "B"}) {
    if (call.has(slot)) operands.push_back(call.vector_of(slot, segment));
  }
  const double epsilon = kind == op::NormKind::Softmax ? 0 : call.magnitude("E", kDefaultEpsilon);
  const TensorType& shape = operands[0]->type;
  const TensorRef result =
      builder.add(op::Norm{kind, segment, epsilon}, operands, with_width(shape, shape.cols));
  return spans_rows ? builder.reshape(result, type.rows, type.cols) : result;
}

TensorRef reduce_rows(Call& call, op::Reduction reduction, Kind kind = Kind::Int) {
  const TensorRef& x = call.tensor("X");
  return call.builder().add(op::RowReduce{reduction}, {x},
                            with_width(x->type, 1, kind == Kind::Int ? x->type.kind : kind));
}

Value row_means(Call& call) {
  const auto count = static_cast<double>(call.tensor("X")->type.cols);
  return call.builder().map(Pointwise::Divide,
                            {reduce_rows(call, op::Reduction::Sum, Kind::Real), count});
}

Value argmax(Call& call) {
  return PendingInt{call.builder().add(op::Argmax{}, {call.tensor("X")}, {Kind::Int})};
}

Value rope(Call& call) {
  const TensorRef& x = call.tensor("X");
  const TensorRef& cosines = call.tensor("RC");
  const TensorRef& sines = call.tensor_shaped("RS", cosines->type);
  const int64_t rotated = 2 * cosines->type.cols;
  op::Rope rope{call.has("H") ? call.head_width("X", call.count("H")) : rotated};
  if (x->type.cols % rope.head_width != 0) {
    call.fail(Fault::DoesNotDivide, "X", {"X", "RC"},
              fmt::format("the {} columns of {}", x->type.cols, call.label("X")),
              fmt::format("heads of {}, twice the tables' width", rotated));
  }
  if (rotated > rope.head_width) {
    call.fail_shape("RC", fmt::format("at most half a head of {} wide", rope.head_width));
  }
  if (call.has("P")) {
    rope.first_row = call.position("P", x->type, "RC");
  } else if (!cosines->type.is_one_row() && cosines->type.actual_rows() != x->type.actual_rows()) {
    call.fail_shape("RC", fmt::format("1 or {} rows long, since no position is given",
                                      call.builder().rows_of(x->type)));
  }
  return call.builder().add(rope, {x, cosines, sines}, with_width(x->type, x->type.cols));
}

}  // namespace

void add_layer_phrases(Vocabulary& vocabulary) {
  using enum op::NormKind;
  const auto norm_of = [](op::NormKind kind) {
    return [kind](Call& call) { return norm(call, kind); };
  };
  vocabulary.add("<X> matmul <W> [across <#H> heads|head]", Level::Product, matmul);
  vocabulary.add("<X> projected by <W> [across <#H> heads|head]", Level::Product, projected);
  vocabulary.add("<X> projected by <W> in each of <#H> heads|head", Level::Product,
                 projected_in_each_head);
  vocabulary.add(
      "rmsnorm of <X> [plus <R>] [with weight <W>] [across <#H> heads|head] [per row] [as a whole] "
      "[with epsilon <#E>]",
      norm_of(Rms));
  vocabulary.add(
      "l2norm of <X> [across <#H> heads|head] [per row] [as a whole] [with epsilon <#E>]",
      norm_of(L2));
  vocabulary.add("layernorm of <X> with weight <W> and bias <B> [with epsilon <#E>]",
                 norm_of(Layer));
  vocabulary.add("softmax of <X>", norm_of(Softmax));
  vocabulary.add("the row sums of <X>",
                 [](Call& call) { return reduce_rows(call, op::Reduction::Sum); });
  vocabulary.add("the row maxima of <X>",
                 [](Call& call) { return reduce_rows(call, op::Reduction::Max); });
  vocabulary.add("the row means of <X>", row_means);
  vocabulary.add("the rank", [](Call& call) { return call.outside().environment().rank; });
  vocabulary.add("the rank count", [](Call& call) { return call.outside().environment().ranks; });
  vocabulary.add("<X> summed across the ranks", Level::Product, [](Call& call) {
    const TensorRef& x = call.tensor("X");
    return call.builder().add(op::RankSum{call.outside().environment().ranks}, {x},
                              with_width(x->type, x->type.cols));
  });
  vocabulary.add("argmax of <X>", argmax);
  vocabulary.add(
      "rope of <X> with cos <RC> and sin <RS> [from position <#P>] [across <#H> heads|head]", rope);
}

}  // namespace logos::frontend
