// Items in other places: slices, ranges of rows, transposes and reshapes.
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

/// (x). Each item is the one of x that `map` names.
struct View {
  /// What plans and class files call it. It changes no value.
  enum class Form : uint8_t { Slice, Rows, Transpose, Reshape };
  Form form;

  /// For each of x's axes. With none, the rows and columns are x's, under another shape.
  std::vector<Index> map{};

  /// If it only reorders axes: for each of x's, the result's axis, or kNone for one of length 1.
  std::optional<std::vector<int>> permutation(const TensorType& from, const TensorType& to) const;

  /// Each aligned run of this many of the result's columns is an aligned run of x's.
  int64_t run_of_columns(const TensorType& from, const TensorType& to) const;

  /// Keeps x's stored type, unless that would cut its blocks.
  Tensor applied_to(const Tensor& x, const TensorType& from, const TensorType& to,
                    std::span<const int64_t> scalars) const;

  /// Of the form Rows.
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

/// `keep` columns after the first `skip` of every `unit`.
op::View slicing(const TensorType& from, int64_t keep, int64_t skip, int64_t unit);

/// As many rows of a matrix as the result has, from `first`.
op::View rows_from(const Position& first);

/// Each row from its end to its start.
op::View reversing(const TensorType& type);

/// `axes` is as `View::permutation` gives it.
op::View permuting(const TensorType& from, const TensorType& to, const std::vector<int>& axes);

/// The same items in the same order. Nothing if that would cut or join a run-time size.
std::optional<op::View> reshaping(const TensorType& from, const TensorType& to);

/// Of any node; nothing unless it is a View that only reorders axes.
std::optional<std::vector<int>> permutation_of(const Graph& graph, const Node& node);

bool is_view(const Node& node, op::View::Form form);

}  // namespace logos
