// The gradient of any op that a body defines: a formula, a view, a sum or a contraction.
//
// Each read X[index] in the body sends a term to the item that it read. Summing those by item would
// be a scatter. Where the indices can be solved for some of the variables, it is a formula again,
// so the gradient of a matrix multiplication or a convolution is one too.
#pragma once

#include <optional>

#include "ir/gradients/new_body.h"

namespace logos::gradients {

class FormulaGradient {
 public:
  /// With `may_store`, sums that many terms share become tensors of their own.
  FormulaGradient(Expr result, Expr gradient, bool may_store = true);

  Expr of(Expr tensor);

  /// Computes one item of `of(tensor)` inside another body.
  Expr item_of(Expr tensor, NewBody& out, const Place& place);

 private:
  /// A variable, which runs from 1 to `last`.
  struct Range {
    int slot;
    Expr last;
    int64_t most;
  };

  /// What one Item sends back, for each value of the variables around it.
  struct Read {
    Expr tensor;
    Expr item;
    Expr term;
    Expr condition;
    std::vector<Range> ranges;
  };

  /// An axis's index, solved for the variable `range`, whose coefficient in it is `factor`. If
  /// `lesser` is set, the two variables are the quotient and the remainder of the index.
  struct Solution {
    size_t axis;
    const Range* range;
    int64_t factor;
    const Range* lesser = nullptr;
  };

  struct Inversion {
    std::vector<Solution> solutions;
    std::vector<const Range*> summed;
    std::vector<size_t> unsolved;  ///< Axes whose indices are only compared.
  };

  void walk(Expr root, Expr gradient, Expr condition, const std::vector<Range>& ranges);
  void enter_sum(Expr fold, Expr gradient, Expr condition, std::vector<Range> ranges);
  std::optional<int64_t> longest_run(Expr fold, const std::vector<Range>& ranges);
  Expr term_at(Expr fold, Expr counter);
  Expr sum_like(Expr fold, const std::function<Expr(Expr term)>& term);
  std::pair<Expr, Expr> maximum_as_sum(Expr fold);
  bool guards_itself(const Read& read, Variables unproven);
  /// Stores a value that depends only on the result's axes in a tensor, and returns a read of it.
  Expr stored(Expr value);
  BodyCopy copy_into(NewBody& out);
  Inversion invert(const Read& read);
  Expr solved_term(const Read& read, const Inversion& inversion, BodyCopy copy, const Place& place);
  Expr gathered(const Read& read, NewBody& out, const Place& place);
  bool is_better_scattered(const Read& read);
  Expr scattered(const Read& read);

  Graph& tape_;
  bool may_store_;
  Shape shape_;
  NewBody work_;
  Variables axes_ = 0;
  std::vector<Read> reads_;
  std::map<NodeId, Expr> stored_;
};

}  // namespace logos::gradients
