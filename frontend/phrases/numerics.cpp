// Rounding to low-precision formats, and two ops that reduce or recover the rounding error.
#include <bit>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

Value rounded(Call& call) {
  const TensorRef& x = call.tensor("X");
  return call.builder().round(x, call.format("FORMAT", x->type, x->is_constant));
}

Value hadamard_transform(Call& call) {
  constexpr int64_t kLongestRun = 1024;
  const int64_t run = call.integer("N", 1, kLongestRun);
  if (!std::has_single_bit(static_cast<uint64_t>(run))) call.fail_range("N", "a power of two");
  const TensorRef& x = call.tensor("X");
  call.divided("X", Measure::Columns, run, "runs of {}", "N");
  Builder& builder = call.builder();
  return builder.add(op::Hadamard{}, {x, builder.constant(hadamard_matrix(run))},
                     with_width(x->type, x->type.cols()));
}

Value rounding_error(Call& call) {
  for (const Call::SlotName slot : {"A", "B"}) {
    if (call.tensor(slot)->type.kind != Kind::Real) call.fail_type(slot, "a tensor of Real");
  }
  return map_slots(call, Pointwise::AddError, {"A", "B"});
}

}  // namespace

void add_numerics_phrases(Vocabulary& vocabulary) {
  vocabulary.start_subject("Rounding to a format");
  vocabulary.add("<X> rounded to <'FORMAT>", Level::Product, rounded)
      .about("X in `f16`, `bf16`, `int8` or `bool`. A weight may also be `q4_0` or `q5_0`.",
             "X rounded to bf16 => X.bfloat16()");
  vocabulary.add("the hadamard transform of <X> in runs of <#N>", hadamard_transform)
      .about("The orthonormal Walsh-Hadamard transform of each N columns.",
             "the hadamard transform of X[:, 1:2] in runs of 2 => X[:, :2] @ torch.tensor([[1, 1], "
             "[1, -1]]).double() / 2 ** 0.5");
  vocabulary.add("the rounding error of adding <A> and <B>", rounding_error)
      .about("Exactly what `A plus B` loses.", "the rounding error of adding X and Y");
}

}  // namespace logos::frontend
