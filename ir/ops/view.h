// Views, which only move items: slices, ranges of rows, transposes and reshapes.
#pragma once

#include <memory>

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// One of the operand's indices, from 0: (the terms + `offset`) / `divisor` mod `modulus`.
struct Index {
  /// (the result's index on `axis`) / `divisor` mod `modulus`, times `factor`.
  struct Term {
    int axis;
    int64_t factor = 1;
    int64_t divisor = 1;
    int64_t modulus = 0;  ///< 0 is none.
  };

  std::vector<Term> terms{};
  Position offset{};
  int64_t divisor = 1;
  int64_t modulus = 0;
};

/// (x). Each item of the result is the item of x whose indices `map` gives.
struct View {
  /// The name under which plans and class files know the view. `map` alone defines its value.
  enum class Form : uint8_t { Slice, Rows, Transpose, Reshape };
  Form form;

  /// One index for each of x's axes. If it is empty, the view has x's rows and columns, and only
  /// its shape differs.
  std::vector<Index> map{};

  /// If it only reorders axes: for each of x's, the result's axis, or kNone for one of length 1.
  std::optional<std::vector<int>> permutation(const TensorType& from, const TensorType& to) const;

  /// The length of the aligned runs of the result's columns that are also contiguous and aligned in
  /// x.
  int64_t run_of_columns(const TensorType& from, const TensorType& to) const;

  /// Computes the view. The result keeps x's stored type, unless that would split its blocks.
  Tensor applied_to(const Tensor& x, const TensorType& from, const TensorType& to,
                    std::span<const int64_t> scalars) const;

  /// Only for the form Rows.
  const Position& first_row() const { return map.front().offset; }

  std::shared_ptr<const Graph> body(const Graph& graph, const Node& node) const;

  static constexpr Traits kTraits{.only_moves = true, .takes_any_width = true};
  std::string_view name() const;
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
  std::vector<RowUse> row_uses(const Graph& graph, const Node& node) const;
  bool reads_a_scalar() const;
  std::optional<NodeId> simplified(GraphBuilder& builder, const Node& node) const;
};

}  // namespace op

/// The view that skips `skip` columns and keeps `keep`, in every `unit` columns.
op::View slicing(const TensorType& from, int64_t keep, int64_t skip, int64_t unit);

/// The view of consecutive rows of a matrix from `first`. The result's type says how many.
op::View rows_from(const Position& first);

/// `axes` is as `View::permutation` gives it.
op::View permuting(const TensorType& from, const TensorType& to, const std::vector<int>& axes);

/// Returns nothing if the reshape would split or merge an axis of run-time size.
std::optional<op::View> reshaping(const TensorType& from, const TensorType& to);

/// `View::permutation` for a node of any op. Returns nothing unless it only reorders axes.
std::optional<std::vector<int>> permutation_of(const Graph& graph, const Node& node);

bool is_view(const Node& node, op::View::Form form);

/// Follows `id` back through any reshapes.
NodeId before_reshapes(const Graph& graph, NodeId id);

}  // namespace logos
