// Graph nodes with C++ operators, so that gradient rules read as arithmetic. The graph may be a
// tape of tensors, or a body of scalars.
#pragma once

#include <stdexcept>
#include <vector>

#include "ir/graph.h"

namespace logos::gradients {

/// Thrown by a rule, with the reason why there is no gradient.
struct NoGradient : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A node of a graph. As a gradient, an empty Expr means zero, and axes of length 1 are broadcast.
struct Expr {
  Graph* graph = nullptr;
  NodeId id = kNone;

  explicit operator bool() const { return graph != nullptr; }
  bool operator==(const Expr&) const = default;

  /// The reference is valid only until the next node is added.
  const Node& node() const { return (*graph)[id]; }

  TensorType type() const { return node().type; }
  bool is_int() const { return node().type.kind == Kind::Int; }
  bool is_map(Pointwise function) const {
    return node().is<op::Map>() && node().as<op::Map>().function == function;
  }
  Expr operand(size_t place) const { return {graph, node().operands[place]}; }
  std::vector<Expr> operands() const;
};

Expr make(Op op, const std::vector<Expr>& operands, const TensorType& type,
          std::shared_ptr<const Graph> body = nullptr);

Expr real(Graph& graph, double value);
Expr integer(Graph& graph, int64_t value);

/// Folds constants, and drops a multiplication by 1 or an Int addition of 0.
Expr map(Pointwise function, const std::vector<Expr>& operands);

/// An Expr or a plain number. A whole number becomes an Int if the other operand is one.
struct Operand {
  Operand(Expr expr) : expr(expr) {}
  Operand(double number) : number(number) {}
  Operand(int64_t number) : number(static_cast<double>(number)) {}
  Operand(int number) : number(number) {}

  Expr expr{};
  double number = 0;
};
Expr map(Pointwise function, const Operand& a, const Operand& b);

inline Expr operator+(const Operand& a, const Operand& b) { return map(Pointwise::Add, a, b); }
inline Expr operator-(const Operand& a, const Operand& b) { return map(Pointwise::Subtract, a, b); }
inline Expr operator*(const Operand& a, const Operand& b) { return map(Pointwise::Multiply, a, b); }
inline Expr operator/(const Operand& a, const Operand& b) { return map(Pointwise::Divide, a, b); }
inline Expr operator%(const Operand& a, const Operand& b) { return map(Pointwise::Modulo, a, b); }
inline Expr operator<(const Operand& a, const Operand& b) { return map(Pointwise::Less, a, b); }
inline Expr operator<=(const Operand& a, const Operand& b) {
  return map(Pointwise::LessOrEqual, a, b);
}
inline Expr operator-(Expr x) { return map(Pointwise::Negate, {x}); }
inline Expr equal(const Operand& a, const Operand& b) { return map(Pointwise::Equal, a, b); }
inline Expr quotient(Expr a, int64_t b) { return map(Pointwise::FloorDivide, a, b); }
inline Expr exp(Expr x) { return map(Pointwise::Exp, {x}); }
inline Expr sqrt(Expr x) { return map(Pointwise::Sqrt, {x}); }
inline Expr clamped(Expr x, const Operand& low, const Operand& high) {
  return map(Pointwise::Min, map(Pointwise::Max, x, low), high);
}

/// Returns `a` if the condition is empty.
Expr where(Expr condition, const Operand& a, const Operand& b);

/// Logical and, and addition. Either operand may be empty, and the other is then returned.
Expr both(Expr a, Expr b);
Expr plus(Expr a, Expr b);

// The rest is for tensors.

/// Broadcasts `x` to the shape.
Expr spread(Expr x, const Shape& shape);
Expr zeros(Graph& graph, const TensorType& type);
bool is_zeros(Expr x);
Expr reshaped(Expr x, const Shape& shape);

/// Splits the last axis into `runs` equal parts along a new axis, and merges them again.
Expr with_runs(Expr x, int64_t runs);
Expr without_runs(Expr x);

/// `keep` columns after the first `skip` of every `unit`.
Expr sliced(Expr x, int64_t keep, int64_t skip, int64_t unit);

/// The summed axes keep a length of 1.
Expr summed(Expr x, Axes axes);
Expr row_sums(Expr x);

/// Undoes a broadcast: sums `x`, taken in the shape `from`, over the axes on which `to` has length
/// 1.
Expr summed_to(Expr x, const Shape& from, const Shape& to);

/// The gradient of one operand of a Map, given that of its result `y`.
Expr pointwise_gradient(Expr y, size_t operand, Expr gradient);

}  // namespace logos::gradients
