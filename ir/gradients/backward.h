// Reverse-mode differentiation of a tape: a graph that is never simplified, so that every value
// that a program named is still a node, with its own readers. Gradients are added to the same tape.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "ir/gradients/expr.h"

namespace logos::gradients {

/// Why no gradient reaches some value.
struct Obstacle {
  Span span;
  std::string reason;
};

class Backward {
 public:
  explicit Backward(Graph& tape) : tape_(tape) {}

  /// Adds to a node's gradient.
  void send(NodeId id, Expr gradient);

  /// Returns the node's gradient, which may be broadcast or empty. Only later nodes are
  /// differentiated, and each only once, however many gradients are asked for.
  Expr gradient_of(NodeId id);

  /// The part of the node's gradient that has been sent to it so far.
  Expr arrived_at(NodeId id) const;

  /// Returns null, unless an op with no gradient lies between the node and what was sent.
  const Obstacle* obstacle_for(NodeId id) const;

 private:
  struct Arrival {
    Expr gradient{};
    Expr of_second_result{};
    std::optional<Obstacle> obstacle{};
  };

  void pass_back(NodeId id, const Arrival& arrival);

  Graph& tape_;
  std::map<NodeId, Arrival> arrivals_;
  NodeId done_from_ = INT32_MAX;
};

/// Whether any gradient could go from the node to that operand.
bool passes_gradient(const Graph& tape, const Node& node, size_t operand);

/// The argument of an op's gradient rule: its result `y`, the gradient of `y` in its full shape,
/// and the gradient of its second result. One of the two gradients may be empty.
struct Step {
  Expr y;
  Expr gradient;
  Expr of_second;

  Graph& tape() const { return *y.graph; }
  Expr operand(size_t place) const { return y.operand(place); }
};

/// A gradient for each operand. Trailing empty ones may be left out.
using Gradients = std::vector<Expr>;

/// `through` differentiates an op by way of an equivalent in other ops. `spell` builds that from
/// the operands, and returns each of its results with that result's gradient.
using Spelling = std::vector<std::pair<Expr, Expr>>;
Gradients through(const std::vector<Expr>& operands,
                  const std::function<Spelling(const std::vector<Expr>&)>& spell);

/// A new node that equals `x`, so that it collects a gradient of its own.
Expr alias(Expr x);

Gradients rule(const op::View& view, const Step& step);
Gradients rule(const op::Reduce& reduce, const Step& step);
Gradients rule(const op::Contract& contract, const Step& step);
Gradients rule(const op::Scan& scan, const Step& step);
Gradients rule(const op::Formula& op, const Step& step);
Gradients rule(const op::Gather& gather, const Step& step);
Gradients rule(const op::Pick& pick, const Step& step);
Gradients rule(const op::SetRows& write, const Step& step);
Gradients rule(const op::Join& join, const Step& step);
Gradients rule(const op::Norm& norm, const Step& step);
Gradients rule(const op::Rope& rope, const Step& step);
Gradients rule(const op::Matmul& matmul, const Step& step);
Gradients rule(const op::MixHeads& mix, const Step& step);
Gradients rule(const op::Hadamard& transform, const Step& step);
Gradients rule(const op::Attention& attention, const Step& step);
Gradients rule(const op::CausalConv& convolution, const Step& step);
Gradients rule(const op::GatedDelta& delta, const Step& step);
Gradients rule(const op::RowLoop& loop, const Step& step);

}  // namespace logos::gradients
