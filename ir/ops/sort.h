// Argmax, top-k, and the sorting of rows by expert.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (x) -> Int, 1 by 1: the flat index of the first maximum. A NaN counts as the maximum.
struct Argmax {
  static constexpr Traits kTraits{.is_costly = true};
  std::string_view name() const { return "argmax"; }
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

/// (scores) -> Int, rows by `count`: each row's best columns, best first, with ties to the lower
/// column. The columns form `groups` equal groups, each ranked by the sum of its `ranking` best
/// scores, and only the `kept_groups` best groups take part.
struct TopK {
  int64_t count;
  int64_t groups = 1;
  int64_t kept_groups = 1;
  int64_t ranking = 2;  ///< 1 or 2.

  static constexpr Traits kTraits{.is_costly = true};
  std::string_view name() const { return "top_k"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

/// (experts), a TopK of m rows -> Int, with a row of m + 1 for each expert: the flat indices, from
/// 1 and in order, of the items that name it; then zeros; and last their count. Only the planner
/// makes these.
struct SortPairs {
  static constexpr Traits kTraits{.is_costly = true};
  std::string_view name() const { return "sort_pairs"; }
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace logos::op
