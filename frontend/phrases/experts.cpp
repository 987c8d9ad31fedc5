// A mixture of experts, spelled out as the ops that fusion classes group.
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

op::TopK choice_of(Call& call, int64_t experts) {
  const int64_t groups = call.count("N");
  if (experts % groups != 0) {
    call.fail(Fault::DoesNotDivide, "N", {}, fmt::format("{} experts", experts),
              fmt::format("{} groups", groups));
  }
  const int64_t kept = call.has("T") ? call.integer("T", 1, groups) : 1;
  return {call.integer("K", 1, experts / groups * kept), groups, kept};
}

Routing route(Call& call, int64_t experts) {
  Builder& builder = call.builder();
  const TensorRef& x = call.tensor("X");
  const TensorRef& router = call.tensor_shaped("R", {Kind::Real, x->type.cols, experts});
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
    const TensorRef sum =
        builder.add(op::RowReduce{op::Reduction::Sum}, {weights}, with_width(x->type, 1));
    weights = builder.map(Divide, {weights, builder.map(Max, {sum, kLeastWeightSum})});
  }
  if (call.has("S")) weights = builder.map(Multiply, {weights, call.real("S")});
  return {chosen, weights};
}

Value mixture(Call& call) {
  Builder& builder = call.builder();
  const TensorRef& x = call.tensor("X");
  const int64_t experts = call.count("E");
  const int64_t width = x->type.cols;
  const int64_t stacked_rows = call.fixed_tensor("G")->type.rows;
  if (stacked_rows % experts != 0) {
    call.fail(Fault::DoesNotDivide, "G", {"G"},
              fmt::format("the {} rows of {}", stacked_rows, call.label("G")),
              fmt::format("{} experts", experts));
  }
  const int64_t hidden = stacked_rows / experts;
  const Routing routing = route(call, experts);
  const int64_t chosen = routing.experts->type.cols;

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
    return builder.map(Add, {product, builder.add(op::Gather{}, {biases, routing.experts},
                                                  with_width(type, type.cols, biases->type.kind))});
  };
  const TensorRef gate = project(x, "G", width, hidden);
  const TensorRef up = project(x, "U", width, hidden);
  const TensorRef activated = builder.map(Multiply, {builder.map(Silu, {gate}), up});
  return builder.add(op::MixHeads{}, {project(activated, "D", hidden, width), routing.weights},
                     with_width(x->type, width));
}

}  // namespace

void add_expert_phrases(Vocabulary& vocabulary) {
  vocabulary.add(
      "moe of <X> with router <R> [plus <RB>] gate <G> [plus <GB>] up <U> [plus <UB>] down <D> "
      "[plus <DB>] choosing <#K> of <#E> [by sigmoid] [biased by <B>] "
      "[within the top <#T> of <#N> groups|group] [without renormalizing|renormalising] "
      "[scaled by <#S>]",
      mixture);
}

}  // namespace logos::frontend
