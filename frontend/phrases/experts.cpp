// Choosing among columns, and a mixture of experts spelled out as the ops that classes group.
#include <fmt/format.h>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

using enum Pointwise;

constexpr double kLeastWeightSum = 0x1p-14;

struct Routing {
  TensorRef experts;
  TensorRef weights;
};

op::TopK choice_of(Call& call, int64_t experts, std::string_view noun = "experts") {
  const int64_t groups = call.count("N");
  call.check_groups("N", groups, experts, noun);
  const int64_t kept = call.has("T") ? call.integer("T", 1, groups) : 1;
  return {call.integer("K", 1, experts / groups * kept), groups, kept,
          call.has_clause("ranked") ? 1 : 2};
}

Routing route(Call& call, int64_t experts) {
  Builder& builder = call.builder();
  const TensorRef& x = call.tensor("X");
  const TensorRef& router = call.tensor_shaped("R", {Kind::Real, x->type.cols(), experts});
  TensorRef logits =
      builder.add(op::Matmul{}, {x, router}, with_width(x->type, experts, common_kind(x, router)));
  if (call.has("RB")) logits = builder.map(Add, {logits, call.vector_of("RB", experts)});
  const TensorRef scores = call.has_clause("by")
                               ? builder.map(Sigmoid, {logits})
                               : builder.add(op::Norm{op::NormKind::Softmax, experts}, {logits},
                                             with_width(x->type, experts));
  const TensorRef ranked =
      call.has("B") ? builder.map(Add, {scores, call.vector_of("B", experts)}) : scores;

  const op::TopK choice = choice_of(call, experts);
  const TensorRef chosen =
      builder.add(choice, {ranked}, with_width(x->type, choice.count, Kind::Int));
  TensorRef weights = builder.add(op::Pick{}, {scores, chosen}, with_width(x->type, choice.count));
  if (!call.has_clause("without")) {
    const TensorRef sum = builder.add(reducing_rows(op::Reduction::Sum, weights->type), {weights},
                                      with_width(x->type, 1));
    weights = builder.map(Divide, {weights, builder.map(Max, {sum, kLeastWeightSum})});
  }
  if (call.has("S")) weights = builder.map(Multiply, {weights, call.real("S")});
  return {chosen, weights};
}

/// How many rows each expert has in a stack of them.
int64_t rows_of_each(Call& call, Call::SlotName slot, int64_t experts) {
  call.matrix(slot);
  call.fixed_tensor(slot);
  return call.divided(slot, Measure::Rows, experts, "{} experts", slot);
}

Value mixture(Call& call) {
  Builder& builder = call.builder();
  const TensorRef& x = call.with_axes("X", 1);
  const int64_t experts = call.count("E");
  const int64_t width = x->type.cols();
  const int64_t hidden = rows_of_each(call, "G", experts);
  const Routing routing = route(call, experts);
  const int64_t chosen = routing.experts->type.cols();

  // Each chosen expert is a head, which takes `in` columns to `out`.
  const auto project = [&](const TensorRef& input, const std::string& slot, int64_t in,
                           int64_t out) {
    const TensorRef& weight =
        call.tensor_shaped(slot, {Kind::Real, call.product(experts, out), in});
    const TensorType type = with_width(x->type, chosen * out, common_kind(input, weight));
    const TensorRef product =
        builder.add(op::Matmul{chosen, /*out_by_in=*/true}, {input, weight, routing.experts}, type);
    if (!call.has(slot + "B")) return product;
    const TensorRef& biases = call.tensor_shaped(slot + "B", {Kind::Real, experts, out});
    return builder.map(Add,
                       {product, builder.add(op::Gather{}, {biases, routing.experts},
                                             with_width(type, type.cols(), biases->type.kind))});
  };
  const TensorRef gate = project(x, "G", width, hidden);
  const TensorRef up = project(x, "U", width, hidden);
  const TensorRef activated = builder.map(Multiply, {builder.map(Silu, {gate}), up});
  return builder.add(op::MixHeads{}, {project(activated, "D", hidden, width), routing.weights},
                     with_width(x->type, width));
}

Value top_columns(Call& call) {
  const TensorRef& scores = call.tensor("X");
  const op::TopK choice = choice_of(call, scores->type.cols(), "columns");
  return call.builder().add(choice, {scores}, with_width(scores->type, choice.count, Kind::Int));
}

Value items_in_columns(Call& call) {
  const TensorRef& x = call.tensor("X");
  const TensorType type = with_width(x->type, call.tensor("I")->type.cols(), x->type.kind);
  call.tensor_shaped("I", type);
  return call.builder().add(op::Pick{}, {x, call.indices("I", x->type.cols())}, type);
}

Value weighted_heads(Call& call) {
  const TensorRef& x = call.tensor("X");
  const int64_t heads = call.tensor("W")->type.cols();
  return call.builder().add(op::MixHeads{},
                            {x, call.tensor_shaped("W", with_width(x->type, heads))},
                            with_width(x->type, call.head_width("X", heads)));
}

Value projected_by_experts(Call& call) {
  const TensorRef& x = call.tensor("X");
  const TensorRef& weight = call.fixed_tensor("W");
  const int64_t width = rows_of_each(call, "W", call.count("E"));
  const int64_t chosen = call.tensor("I")->type.cols();
  call.tensor_shaped("I", with_width(x->type, chosen));
  if (x->type.cols() != weight->type.cols() &&
      x->type.cols() != call.product(chosen, weight->type.cols())) {
    call.fail_shape("X", fmt::format("{} columns wide, or {} for each of {} experts",
                                     weight->type.cols(), weight->type.cols(), chosen));
  }
  return call.builder().add(
      op::Matmul{chosen, /*out_by_in=*/true}, {x, weight, call.indices("I", call.count("E"))},
      with_width(x->type, call.product(chosen, width), common_kind(x, weight)));
}

double fraction(Call& call, Call::SlotName slot, double otherwise) {
  const double value = call.magnitude(slot, otherwise);
  if (value > 1) call.fail_range(slot, "at most 1");
  return value;
}

Value sample(Call& call) {
  const bool is_given_temperature =
      call.has("T") && is_single(call.lazy("T")) && holds_reals(call.lazy("T"));
  const op::Sample settings{.temperature = is_given_temperature ? 1 : call.magnitude("T", 1),
                            .top_k = call.count("K", 0),
                            .top_p = fraction(call, "P", 1),
                            .min_p = fraction(call, "M", 0),
                            .penalty = call.magnitude("R", 1),
                            .is_given_temperature = is_given_temperature};
  if (settings.top_p == 0) call.fail_range("P", "above 0");
  if (settings.penalty == 0) call.fail_range("R", "above 0");
  TensorRef logits = call.with_axes("X", 1);
  if (logits->type.kind == Kind::Int && settings.penalty == 1 && settings.temperature != 0) {
    // Only their differences count, and a Real may not tell large Ints apart.
    const TensorRef peaks = call.builder().add(reducing_rows(op::Reduction::Max, logits->type),
                                               {logits}, with_width(logits->type, 1, Kind::Int));
    logits = call.builder().map(Subtract, {logits, peaks});
  }
  const TensorType column = with_width(logits->type, 1, Kind::Int);
  call.int_tensor("SEEDS");
  std::vector<TensorRef> operands{logits, call.tensor_shaped("SEEDS", column)};
  if (call.has("SEEN")) operands.push_back(call.tensor_shaped("SEEN", logits->type));
  if (is_given_temperature) operands.push_back(call.tensor("T"));
  return call.builder().add(settings, operands, column);
}

}  // namespace

void add_expert_phrases(Vocabulary& vocabulary) {
  const std::string groups = " [within the top <#T> of <#N> groups|group [ranked by their best]]";
  vocabulary.start_subject("Experts and sampling");
  vocabulary.add("the top <#K> columns|column of <X>" + groups, top_columns)
      .about("The columns of each row's K largest items, the best first.",
             "the top 3 columns of P => P.topk(3).indices + 1");
  vocabulary.add("the items of <X> in columns <I>", items_in_columns)
      .about("From each row of X, the items that the same row of I names.",
             "the items of X in columns Labels => X.take_along_dim(Labels - 1, 1)");
  vocabulary.add("the heads of <X> weighted by <W>", weighted_heads)
      .about("The sum of each row's heads, with a weight for each from the same row of W.",
             "the heads of X weighted by P => (X * P).sum(1, keepdim=True)");
  vocabulary
      .add("<X> projected by the experts <I> of the <#E> in <W>", Level::Product,
           projected_by_experts)
      .about("Each row times the experts that its row of I names, of the E stacked in W.",
             "X projected by the experts Labels of the 7 in S => (X @ S.T).gather(1, Labels - 1)");
  vocabulary
      .add(
          "a sample of <X> with seeds <SEEDS> [penalizing|penalising <SEEN> by <#R>] "
          "[at temperature <#T>] [from the top <#K>] [with top p <#P>] [with min p <#M>]",
          sample)
      .about("Draws a column from each row of logits. A seed and a row always give the same.",
             "a sample of X with seeds Labels at temperature 0.7 with top p 0.9");
  vocabulary
      .add(
          "moe of <X> with router <R> [plus <RB>] gate <G> [plus <GB>] up <U> [plus <UB>] down <D> "
          "[plus <DB>] choosing <#K> of <#E> [by sigmoid] [biased by <B>]" +
              groups +
              " [without renormalizing|renormalising] "
              "[scaled by <#S>]",
          mixture)
      .about("A mixture of SwiGLU experts, of which the router chooses K for each row.",
             "moe of X with router W gate (T[:, 1:2] reshaped to 6 by 7) up (T[:, 3:4] reshaped to "
             "6 by 7) down (T[:, 4:5] reshaped to 21 by 2) choosing 2 of 3");
}

}  // namespace logos::frontend
