// Drawing a column from each row of logits.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (logits, seeds [, seen] [, temperature]) -> Int, one column: a column drawn from each row.
/// `seeds` is an Int column. Where `seen` is not 0, a positive logit is divided by `penalty` and
/// another multiplied.
///
/// Columns weigh exp((logit - the greatest) / `temperature`), and the three filters drop the
/// least likely, in this order; equal logits stay or go together. Of the rest, the one with the
/// greatest weight / -ln(noise) wins. A NaN wins over all, and at a temperature of 0 the first
/// maximum does.
struct Sample {
  double temperature = 1;
  int64_t top_k = 0;  ///< If not 0, this many stay.
  double top_p = 1;   ///< The fewest stay that have this share of the remaining weight.
  double min_p = 0;   ///< The least weight that stays.
  double penalty = 1;
  bool is_given_temperature = false;  ///< A single Real stands in for `temperature`.

  bool has_seen(const Node& node) const;

  bool searches_logits() const { return temperature != 0 && (top_k != 0 || top_p < 1); }

  /// Column c's noise, for c from 1, is Widynski's Squares of the counter seed * `kSeedFactor` + c.
  /// With y the counter times `kKey`, x starts as y and becomes x * x + y + k * `kKey`, for k = 0,
  /// 1, 0 and 1; between rounds it becomes x * 2^32 + (x >> 32). Its top `kNoiseBits`, signed, are
  /// then spread over (0, 1).
  static constexpr int64_t kSeedFactor = 0x2545F4914F6CDD1D;
  static constexpr int64_t kKey = 0x3C79AD4F2BA7E653;
  static constexpr int kRounds = 4;
  static constexpr int kNoiseBits = 23;

  static constexpr Traits kTraits{.is_costly = true};
  std::string_view name() const { return "sample"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

}  // namespace logos::op
