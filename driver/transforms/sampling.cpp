#include "driver/transforms/sampling.h"

#include <fmt/format.h>

#include <array>

#include "driver/transforms/batching.h"
#include "ir/body.h"

namespace logos {
namespace {

constexpr std::string_view kSeeds = "sample seeds";
constexpr std::string_view kSeen = "tokens seen";

/// Keeps one seed's draws, which differ in their positions, apart from the next seed's.
constexpr uint64_t kSeedSpacing = 0x9E3779B97F4A7C15;

/// Of (tokens, logits). A NaN or an infinity wins any choice, and must not pass for a token.
std::shared_ptr<const Graph> negated_unless_finite() {
  using enum Pointwise;
  Graph body;
  BodyBuilder add(body);
  const NodeId row = add.variable(variable::kRow);
  const NodeId token = add.item({0}, Kind::Int, {row, add.integer(1)});
  const NodeId logit = add.item({1}, Kind::Real, {row, token});
  const NodeId zero_or_nan = add.map(Subtract, {logit, logit});
  const NodeId is_finite = add.map(Equal, {zero_or_nan, zero_or_nan});
  body.results = {{"item", add.map(Where, {is_finite, token, add.map(Negate, {token})})}};
  return std::make_shared<const Graph>(std::move(body));
}

/// Of (seen, token).
std::shared_ptr<const Graph> with_token_seen() {
  using enum Pointwise;
  Graph body;
  BodyBuilder add(body);
  const NodeId row = add.variable(variable::kRow);
  const NodeId column = add.variable(variable::kColumn);
  const NodeId is_token = add.map(Equal, {column, add.item({1}, Kind::Int, {row, add.integer(1)})});
  return add.finish(
      add.map(Where, {is_token, add.integer(1), add.item({0}, Kind::Real, {row, column})}));
}

}  // namespace

void choose_token(Trace& trace, const op::Sample& sampling) {
  const NodeId logits = trace.graph.results.front().node;
  const TensorType all = trace.graph[logits].type;
  const TensorType column = with_width(all, 1, Kind::Int);
  const Span span = trace.graph[logits].span;
  Node choice{op::Argmax{}, {logits}, column, span, "Token"};
  if (sampling.temperature != 0 || sampling.penalty != 1) {
    choice.op = sampling;
    choice.operands.push_back(add_input(trace, kSeeds, column, span));
    if (sampling.penalty != 1) choice.operands.push_back(add_input(trace, kSeen, all, span));
  }
  const NodeId token = trace.graph.add(std::move(choice));
  const TensorType real = with_width(all, 1);
  trace.graph.results = {
      {"Token",
       trace.graph.add(
           {op::Formula{}, {token, logits}, real, span, "Token", negated_unless_finite()})}};
}

void feed_next_step(Trace& trace) {
  Graph& graph = trace.graph;
  const NodeId token = graph[graph.results.front().node].operands[0];
  graph.results.push_back({"Tokens", token});
  const Node choice = graph[token];
  if (!choice.is<op::Sample>() || !choice.as<op::Sample>().has_seen(choice)) return;
  const NodeId seen = choice.operands[2];
  const NodeId next = graph.add(
      {op::Formula{}, {seen, token}, graph[seen].type, choice.span, "Seen", with_token_seen()});
  graph.results.push_back({std::string(kSeen), next});
}

int64_t seed_of_draw(uint64_t seed, size_t tokens) {
  return static_cast<int64_t>(seed * kSeedSpacing + tokens);
}

void Draws::bind_next(CompiledStep& step) const {
  step.set_column(kSeeds, std::array{seed_of_draw(seed_, tokens_.size() + 1)});
}

void Draws::note(std::span<const int64_t> tokens) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void Draws::bind(CompiledStep& step, const op::Sample& sampling, int64_t vocabulary) const {
  step.set_column(kSeeds, std::array{seed_of_draw(seed_, tokens_.size())});
  if (sampling.penalty == 1) return;
  Tensor seen(DType::F32, 1, vocabulary);
  for (const int64_t token : tokens_) seen.set_real(token, 1);
  step.set_input(kSeen, std::move(seen));
}

Error logit_is_not_finite(int64_t token) {
  return Error(fmt::format(
      "the logit of token {} is NaN or infinite\nhelp: a weight may be damaged; or, with --fast, "
      "--cache or --activations, a value may have outgrown its format, so try without them",
      token));
}

int64_t chosen_token(const Tensor& result, int64_t row) {
  const auto number = static_cast<int64_t>(result.real_at(row));
  if (number < 0) throw logit_is_not_finite(-number - 1);
  return number - 1;
}

}  // namespace logos
