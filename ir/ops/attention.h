// Scaled dot-product attention, with its masks, sinks and paged caches.
#pragma once

#include "ir/ops/definition.h"

namespace logos {
namespace op {

/// (q, k, v [, sinks] [, row starts] [, positions] [, pages], tensors that the body reads...),
/// where the flags below say which optional operands are present. Query row r is at position n =
/// `first_query` + r, and sees the keys up to and including n. Axes before the last two are a
/// batch, and are the same in q, k and v.
///
/// The body may have a result "score", which replaces each scaled score, and a result "mask", which
/// hides a key where it is 0. The window, chunk and prefix are shorthand for masks (ir/masks.h).
struct Attention {
  int64_t heads = 1;
  int64_t groups = 1;
  double scale = 1;
  Position first_query{};
  bool sees_all_keys = false;        ///< Not causal: a query sees later keys too.
  int64_t window = 0;                ///< If not 0, the first key seen is n - window + 1.
  int64_t chunk = 0;                 ///< If not 0, the first key seen starts n's chunk.
  std::optional<Position> prefix{};  ///< Every row sees as far as this key.
  bool has_sinks = false;            ///< 1 by heads; exp(sink) joins the denominator.
  bool has_row_starts = false;       ///< Int, one row or one column: each row's first key.
  bool has_positions = false;        ///< Int, one column: each row's n, in place of `first_query`.

  /// If not 0, k and v are divided into pages of this many rows. A query's keys are then the pages
  /// that its row of `pages` (Int) lists, end to end, and it sees no further than the last of them.
  /// If `pages` has one row, all the queries share that list. A list may repeat a page, which is
  /// how attention reads a ring buffer (see SetRows::wraps).
  int64_t page_rows = 0;

  bool normalizes = true;  ///< If not, there is no softmax: the scores are the weights.

  static constexpr Traits kTraits{.is_costly = true, .is_unique = true};
  std::string_view name() const { return "attention"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  std::vector<IndexUse> index_uses(const Graph& graph, const Node& node) const;
  std::vector<RowUse> row_uses(const Graph& graph, const Node& node) const;
  bool reads_a_scalar() const;
};

/// (an Attention node) -> rows by heads: the logarithm of each softmax's denominator. It must come
/// directly after that node.
struct LogSumExp {
  static constexpr Traits kTraits{.is_second_result = true, .is_unique = true};
  std::string_view name() const { return "log_sum_exp"; }
  void verify(const Check& check) const;
  Tensor evaluate(Evaluation& at) const;
};

}  // namespace op

/// The optional operands of an Attention node, or kNone.
struct AttentionOperands {
  NodeId sinks = kNone;
  NodeId row_starts = kNone;
  NodeId positions = kNone;
  NodeId pages = kNone;
};

AttentionOperands optional_operands(const Node& attention);

/// The operand index that each optional operand has, or would have. The body's tensors start at
/// `end`.
struct AttentionPlaces {
  size_t sinks;
  size_t row_starts;
  size_t positions;
  size_t pages;
  size_t end;
};

AttentionPlaces places_of(const op::Attention& attention);

/// The number of keys that a query has before masking.
Position key_count(const Graph& graph, const Node& attention);

/// The highest position that a query may have.
Position last_position(const Graph& graph, const Node& attention);

}  // namespace logos
