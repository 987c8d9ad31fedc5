#include "ir/gradients/backward.h"

#include <algorithm>
#include <span>

#include "ir/body.h"

namespace logos::gradients {
namespace {

Gradients rule(const op::Map& /*map*/, const Step& step) {
  const Shape shape = step.y.type().shape;
  Gradients all;
  for (const Expr operand : step.y.operands()) {
    const bool varies = !operand.is_int() && !operand.node().is<op::Number>();
    const Expr own = varies ? pointwise_gradient(step.y, all.size(), step.gradient) : Expr{};
    all.push_back(own ? summed_to(own, shape, operand.type().shape) : own);
  }
  return all;
}

Gradients rule(const op::Copy& /*copy*/, const Step& step) { return {step.gradient}; }

Gradients rule(const op::Split& /*mark*/, const Step& step) { return {step.gradient}; }

/// Straight through, but not to a Bool, which is a test and no approximation.
Gradients rule(const op::Quantize& rounding, const Step& step) {
  return rounding.format == DType::Bool ? Gradients(1) : Gradients{step.gradient};
}

Gradients rule(const op::RankSum& /*sum*/, const Step& /*step*/) {
  throw NoGradient("a sum across the ranks does not say which of its terms the ranks share");
}

/// The program has already said what to pass back, for a stand-in. That is repeated for the
/// gradient.
Gradients rule(const op::OwnGradient& /*own*/, const Step& step) {
  const std::vector<Expr> operands = step.y.operands();
  Gradients all(operands.size());
  if (operands.size() == 1) return all;
  Graph& tape = step.tape();
  std::map<NodeId, NodeId> copies{{operands[1].id, step.gradient.id}};
  for (NodeId id = operands[1].id + 1; id < step.y.id; ++id) {
    Node node = tape[id];
    if (std::ranges::none_of(node.operands, [&](NodeId each) { return copies.contains(each); }))
      continue;
    for (NodeId& operand : node.operands)
      operand = copies.contains(operand) ? copies[operand] : operand;
    copies[id] = tape.add(std::move(node));
  }
  for (size_t place = 2; place < operands.size(); place += 2) {
    const NodeId passed = operands[place + 1].id;
    all[place] = {&tape, copies.contains(passed) ? copies[passed] : passed};
  }
  return all;
}

Gradients gradients_of(Step step) {
  const Node node = step.y.node();
  const bool takes_repeats = node.is<op::Map, op::Copy, op::Quantize, op::Reduce, op::View>();
  if (step.gradient && !takes_repeats) step.gradient = spread(step.gradient, node.type.shape);
  return std::visit(
      [&](const auto& op) -> Gradients {
        if constexpr (requires { rule(op, step); }) return rule(op, step);
        if (is_its_body(node)) return rule(op::Formula{}, step);
        throw std::logic_error("there is no gradient rule for " + op_name(node));
      },
      node.op);
}

/// Rows that were added to a table of zeros can be added to the sum so far instead.
Expr accumulated(Expr sum, Expr more) {
  const auto* write = std::get_if<op::SetRows>(&more.node().op);
  const bool is_own_table =
      sum && sum.type() == more.type() && sum.node().is<op::Formula, op::Map, op::SetRows>();
  if (write == nullptr || !write->adds || !is_own_table || !is_zeros(more.operand(0)))
    return plus(sum, more);
  std::vector<Expr> operands = more.operands();
  operands[0] = sum;
  return make(more.node().op, operands, more.type());
}

}  // namespace

void Backward::send(NodeId id, Expr gradient) {
  if (!gradient || tape_[id].type.kind == Kind::Int) return;
  if (tape_[id].is_second_result()) {
    Expr& sum = arrivals_[tape_[id].operands[0]].of_second_result;
    sum = plus(sum, spread(gradient, Shape(tape_[id].type.shape)));
  }
  arrivals_[id].gradient = accumulated(arrivals_[id].gradient, gradient);
}

void Backward::pass_back(NodeId id, const Arrival& arrival) {
  const Node node = tape_[id];
  std::optional<Obstacle> obstacle = arrival.obstacle;
  const NodeId first_new = tape_.size();
  if (!obstacle && !node.is_leaf() && !node.is_second_result()) {
    try {
      const Gradients all =
          gradients_of({{&tape_, id}, arrival.gradient, arrival.of_second_result});
      for (size_t place = 0; place < std::min(all.size(), node.operands.size()); ++place)
        send(node.operands[place], all[place]);
    } catch (const NoGradient& reason) {
      obstacle = {node.span, reason.what()};
    }
  }
  for (Node& added : std::span(tape_.nodes).subspan(first_new)) added.span = node.span;
  if (arrival.gradient && !node.name.empty() && arrival.gradient.node().name.empty())
    tape_.nodes[arrival.gradient.id].name = 'd' + node.name;
  if (!obstacle) return;
  for (size_t place = 0; place < node.operands.size(); ++place) {
    if (passes_gradient(tape_, node, place)) arrivals_[node.operands[place]].obstacle = obstacle;
  }
}

Expr Backward::gradient_of(NodeId id) {
  for (auto next = arrivals_.lower_bound(done_from_);
       next != arrivals_.begin() && std::prev(next)->first > id;) {
    --next;
    done_from_ = next->first;
    pass_back(next->first, next->second);
  }
  return arrived_at(id);
}

Expr Backward::arrived_at(NodeId id) const {
  const auto found = arrivals_.find(id);
  return found == arrivals_.end() ? Expr{} : found->second.gradient;
}

const Obstacle* Backward::obstacle_for(NodeId id) const {
  const auto found = arrivals_.find(id);
  return found != arrivals_.end() && found->second.obstacle ? &*found->second.obstacle : nullptr;
}

bool passes_gradient(const Graph& tape, const Node& node, size_t operand) {
  if (node.type.kind == Kind::Int || tape[node.operands[operand]].type.kind == Kind::Int)
    return false;
  return !node.is<op::OwnGradient>() || (operand >= 2 && operand % 2 == 0);
}

Expr alias(Expr x) { return make(op::Copy{}, {x}, x.type()); }

Gradients through(const std::vector<Expr>& operands,
                  const std::function<Spelling(const std::vector<Expr>&)>& spell) {
  std::vector<Expr> aliases;
  for (const Expr operand : operands) aliases.push_back(alias(operand));
  Backward backward(*operands.front().graph);
  for (const auto& [result, gradient] : spell(aliases)) backward.send(result.id, gradient);
  backward.gradient_of(aliases.back().id);
  Gradients all;
  for (const Expr each : aliases) {
    if (const Obstacle* obstacle = backward.obstacle_for(each.id))
      throw NoGradient(obstacle->reason);
    all.push_back(backward.arrived_at(each.id));
  }
  return all;
}

}  // namespace logos::gradients
