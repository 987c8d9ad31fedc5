// The two phrases that carry state from row to row.
#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

Value causal_conv(Call& call) {
  const TensorRef& x = call.matrix("X");
  const TensorType taps{Kind::Real, call.count("T"), x->type.cols()};
  return advance_state(call, op::CausalConv{}, {x, call.tensor_shaped("W", taps)}, taps,
                       with_width(x->type, x->type.cols()));
}

Value gated_delta(Call& call) {
  const op::GatedDelta delta{.heads = call.count("H"),
                             .groups = call.count("G"),
                             .epsilon = call.magnitude("E", kDefaultEpsilon),
                             .sigmoid_gate = call.has_clause("sigmoid"),
                             .groups_neighbours = call.has_clause("of")};
  if (delta.groups_neighbours) call.check_groups("G", delta.groups, delta.heads, "heads");
  const TensorRef& queries = call.matrix("Q");
  const int64_t key_width = call.divided("Q", Measure::Columns, delta.groups, "{} groups", "Q");
  const int64_t value_width = call.head_width("V", delta.heads);
  const TensorType values = with_width(queries->type, delta.heads * value_width);
  const TensorType per_head = with_width(queries->type, delta.heads);
  return advance_state(
      call, delta,
      {queries, call.tensor_shaped("K", queries->type), call.tensor_shaped("V", values),
       call.tensor_shaped("Z", values), call.tensor_shaped("B", per_head),
       call.tensor_shaped("A", per_head), call.vector_of("N", value_width)},
      {Kind::Real, values.cols(), key_width}, values);
}

}  // namespace

TensorRef advance_state(Call& call, const Op& op, std::vector<TensorRef> operands,
                        const TensorType& state_type, const TensorType& type,
                        std::shared_ptr<const Graph> body) {
  operands.push_back(call.tensor_shaped("S", state_type));
  if (operands.back()->type.rank() != 2) call.fail_shape("S", "of two axes");
  if (operands.back()->type.kind != Kind::Real) call.fail_type("S", "a tensor of Real");
  if (operands.back()->format != DType::F32) call.fail_type("S", "a tensor that is not rounded");
  const TensorRef result = call.builder().add(op, operands, type, std::move(body));
  call.replace("S", call.builder().add(op::StateAfter{}, {result}, state_type));
  return result;
}

void add_recurrent_phrases(Vocabulary& vocabulary) {
  vocabulary.start_subject("Recurrence");
  vocabulary.add("causal conv of <X> with weight <W> state <S!> over <#T> taps|tap", causal_conv)
      .about("A depthwise convolution down the rows. S keeps the last T rows for the next run.",
             "causal conv of X with weight P state Y over 5 taps");
  vocabulary
      .add(
          "gated delta of <Q> over <K> and <V> with [sigmoid] gate <Z> beta <B> decay <A> state "
          "<S!> "
          "norm <N> with <#H> heads|head <#G> groups|group [of neighbours|neighbors] [with epsilon "
          "<#E>]",
          gated_delta)
      .about("The gated delta rule, a linear attention. S keeps a matrix for each head.",
             "gated delta of X over Y and P with gate X beta C decay C state S norm V with 1 head "
             "1 group");
}

}  // namespace logos::frontend
