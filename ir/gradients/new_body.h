// Makes a body from expressions, and from parts of other bodies.
#pragma once

#include <functional>
#include <map>

#include "ir/body.h"
#include "ir/gradients/expr.h"

namespace logos::gradients {

using Place = std::vector<Expr>;

class NewBody {
 public:
  /// The op's own `operands` come before those that the body reads.
  explicit NewBody(Graph& tape, std::vector<Expr> operands = {})
      : tape_(tape), operands_(std::move(operands)), first_read_(std::ssize(operands_)) {}
  NewBody(const NewBody&) = delete;
  NewBody& operator=(const NewBody&) = delete;

  Graph& graph() { return body_; }
  const std::vector<Expr>& operands() const { return operands_; }
  Expr integer(int64_t value) { return gradients::integer(body_, value); }
  Expr number(const Position& value);
  Expr length(const Extent& extent) { return number(extent.actual()); }

  /// Returns the variable in `slot`, whose value is from 1 to `most`.
  Expr variable(int slot, int64_t most);

  /// The variables for a result's axes.
  Place place_in(const Shape& shape);

  /// On the `checked` axes an index may leave the tensor, and then the item is `outside`. Indices
  /// line up with the tensor's last axes, and an axis of length 1 repeats unless it is checked.
  Expr at(Expr tensor, Place place, Axes checked = 0, double outside = 0);

  /// Reads the state of the RowLoop that this body belongs to.
  Expr state_at(Expr column, Expr item);

  /// From now on `at` computes this tensor's items, and does not read them.
  void compute(Expr tensor, std::function<Expr(const Place&)> item) {
    computed_[tensor.id] = std::move(item);
  }

  /// A new variable, for a Fold.
  Expr counter(Expr first, Expr last);

  using Term = std::function<Expr(Expr counter)>;
  Expr fold(op::Reduction reduction, Expr first, Expr last, const Term& term);

  /// Sums from 1 to `last`. Factors that are the same in every term are moved outside the sum.
  Expr sum(Expr last, const Term& term);

  bool reads(Expr x, Variables variables);

  /// Bounds an Int, for every run.
  Interval interval(Expr x);

  /// Ends the body, and adds its op to the tape. `last` goes after the tensors that it reads.
  Expr finish(Op op, const TensorType& type,
              const std::vector<std::pair<std::string, Expr>>& results, Expr last = {});

 private:
  void take_out_factors(Expr term, Variables counter, Expr& outer, Expr& inner);

  Graph& tape_;
  Graph body_;
  std::vector<Expr> operands_;
  ptrdiff_t first_read_;
  std::map<int, std::pair<Expr, Interval>> variables_;
  std::map<NodeId, std::function<Expr(const Place&)>> computed_;
  std::vector<Variables> read_;
  std::vector<Interval> intervals_;
  int next_counter_ = variable::kFirstCounter;
};

/// Adds a Formula to the tape, given a function that builds one of its items.
Expr formula(Graph& tape, const Shape& shape,
             const std::function<Expr(NewBody&, const Place&)>& item);

/// Copies nodes of another body, with expressions in place of its variables.
struct BodyCopy {
  NewBody& out;
  const Graph& from;
  const std::vector<Expr>& tensors;  ///< What its Items read. A RowLoop's state is the last.
  std::map<int, Expr> variables{};   ///< In a copy within one body, the others stay.

  /// These may be out of their ranges, so a read that depends on one is checked.
  Variables unproven = 0;

  /// An optional hook that returns a replacement for a Fold or an Item.
  std::function<Expr(BodyCopy&, NodeId)> replace{};

  Expr operator()(NodeId id);
  BodyCopy with(int slot, Expr value) const;
  bool reads(NodeId id, Variables wanted);

  std::map<NodeId, Expr> copies{};
  std::vector<Variables> read{};
};

/// Goes back from `root` through a body's Maps, and gives each Item, Fold or variable its gradient.
void backpropagate(Expr root, Expr gradient,
                   const std::function<void(Expr leaf, Expr gradient)>& arrive);

}  // namespace logos::gradients
