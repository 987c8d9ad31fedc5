// The phrases for matrix multiplication.
#include <fmt/format.h>

#include <array>

#include "frontend/phrases/phrases.h"
#include "frontend/tracing/rewording.h"

namespace logos::frontend {
namespace {

/// Whether W is one matrix of fixed size, so that the tuned Matmul op applies. Otherwise it is a
/// Contract.
bool is_by_a_weight(Call& call) {
  const TensorType& weight = call.tensor("W")->type;
  return call.has("H") || (weight.rank() == 2 && weight.is_fixed() &&
                           call.with_axes("X", 1)->type.from_end(1).is_fixed());
}

const TensorRef& weight_of(Call& call) {
  call.fixed_tensor("W");
  return call.matrix("W");
}

/// The result has X's rows, and its columns come from the weight.
TensorType result_type(Call& call, const Extent& columns, int64_t heads) {
  const TensorRef& x = call.with_axes("X", 1);
  TensorType type = with_kind(x->type, common_kind(x, call.tensor("W")));
  type.shape.back() = heads == 1 ? columns : Extent{call.product(heads, columns.size)};
  return type;
}

/// NumPy's matmul: it multiplies the last two axes, and broadcasts the others. `inner` is W's
/// summed axis, counted from the end.
Value batched_matmul(Call& call, int inner) {
  const std::array<TensorRef, 2> sides{call.with_axes("X", 1), call.with_axes("W", 1)};
  const TensorType& x = sides[0]->type;
  const TensorType& w = sides[1]->type;
  Builder& builder = call.builder();
  if (w.rank() == 1) inner = 1;
  if (x.from_end(1) != w.from_end(inner)) {
    call.fail(Fault::InnerSizes, "W", {"X", "W"}, call.label("X"), builder.spelled(x.from_end(1)),
              call.label("W"), builder.spelled(w.from_end(inner)), inner == 1 ? "columns" : "rows");
  }
  const auto batch_of = [](const TensorType& type) {
    return Shape(type.shape.begin(), type.shape.end() - std::min(type.rank(), 2));
  };
  const std::optional<Shape> batch = logos::common_shape(batch_of(x), batch_of(w));
  if (!batch)
    call.fail(Fault::CannotRepeat, "W", {"X", "W"}, builder.shape_of(x), builder.shape_of(w));

  TensorType type = TensorType::of(common_kind(sides[0], sides[1]), *batch);
  const int summed = type.rank() + (x.rank() > 1 ? 1 : 0) + (w.rank() > 1 ? 1 : 0);
  op::Contract contract;
  for (size_t side = 0; side < 2; ++side) {
    const TensorType& own = sides.at(side)->type;
    for (int place = own.rank(); place >= 1; --place) {
      int label = static_cast<int>(batch->size()) + 2 - place;
      if (place == (side == 0 ? 1 : inner)) {
        label = summed;
      } else if (place <= 2) {
        label = type.rank();
        type.shape.push_back(own.from_end(place));
      }
      contract.labels.at(side).push_back(own.from_end(place).size == 1 ? kNone : label);
    }
  }
  return builder.add(contract, {sides[0], sides[1]}, type);
}

Value matmul(Call& call) {
  if (!is_by_a_weight(call)) return batched_matmul(call, 2);
  const TensorRef& x = call.tensor("X");
  const TensorRef& weight = weight_of(call);
  if (x->type.cols() != weight->type.rows()) {
    Diagnostic diagnostic = diagnose(Fault::InnerSizes, call.operand("W").span, call.label("X"),
                                     x->type.cols(), call.label("W"), weight->type.rows(), "rows");
    for (const char* words : {"projected by", "transposed matmul"})
      offer_operator(diagnostic, call.builder().sentence(), call.expr(), words);
    call.fail_with(std::move(diagnostic), {"X", "W"});
  }
  const int64_t heads = call.count("H");
  call.head_width("X", heads);
  return call.builder().add(op::Matmul{heads}, {x, weight},
                            result_type(call, weight->type.shape[1], heads));
}

Value projected(Call& call) {
  if (!is_by_a_weight(call)) return batched_matmul(call, 1);
  const TensorRef& x = call.tensor("X");
  const TensorRef& weight = weight_of(call);
  const int64_t heads = call.count("H");
  const int64_t width = call.head_width("X", heads);
  if (width != weight->type.cols()) {
    call.fail(Fault::InnerSizes, "W", {"X", "W"},
              (heads == 1 ? "" : "each head of ") + call.label("X"), width, call.label("W"),
              weight->type.cols(), "columns");
  }
  call.divided("W", Measure::Rows, heads, "{} heads", "H");
  return call.builder().add(op::Matmul{heads, /*out_by_in=*/true}, {x, weight},
                            result_type(call, weight->type.shape[0], 1));
}

Value projected_in_each_head(Call& call) {
  const TensorRef& x = call.tensor("X");
  const int64_t heads = call.count("H");
  const int64_t width = call.head_width("X", heads);
  const TensorRef& weight = call.tensor_shaped("W", with_width(weight_of(call)->type, width));
  return call.builder().add(op::Matmul{heads, /*out_by_in=*/true}, {x, weight},
                            result_type(call, weight->type.shape[0], heads));
}

}  // namespace

void add_matmul_phrases(Vocabulary& vocabulary) {
  vocabulary.start_subject("Linear algebra");
  vocabulary.add("<X> matmul <W> [across <#H> heads|head]", Level::Product, matmul)
      .about("Matrix multiplication. Earlier axes are a batch, as in NumPy.",
             "X matmul W => torch.matmul(X, W)");
  vocabulary.add("<X> projected by <W> [across <#H> heads|head]", Level::Product, projected)
      .about("X times the transpose of W, which is outputs by inputs as in a checkpoint.",
             "X projected by S => F.linear(X, S)");
  vocabulary
      .add("<X> projected by <W> in each of <#H> heads|head", Level::Product,
           projected_in_each_head)
      .about("Projects each head's columns by the same W.",
             "(X joined with Y) projected by S in each of 2 heads => torch.hstack([X @ S.T, Y @ "
             "S.T])");
}

}  // namespace logos::frontend
