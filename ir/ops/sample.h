// Drawing a column from each row of logits.
#pragma once

#include "ir/ops/definition.h"

namespace logos::op {

/// (logits, seeds [, seen] [, temperature]) -> Int, one column: a column drawn from each row.
/// `seeds` is an Int column. Where `seen` is not 0, a positive logit is divided by `penalty` and
/// another multiplied.
///
/// A column's weight is exp((logit - the greatest logit) / `temperature`). The filters top_k, top_p
/// and min_p then drop the least likely columns, in that order, and equal logits are kept or
/// dropped together. Of the rest, the one with the greatest weight / -ln(noise) wins. A NaN always
/// wins, and at a temperature of 0 the first maximum does.
struct Sample {
  double temperature = 1;
  int64_t top_k = 0;  ///< If not 0, this many columns are kept.
  double top_p = 1;   ///< The fewest columns with this share of the remaining weight are kept.
  double min_p = 0;   ///< The least weight that is kept.
  double penalty = 1;
  bool is_given_temperature = false;  ///< The last operand, a single Real, replaces `temperature`.

  bool has_seen(const Node& node) const;

  bool searches_logits() const { return temperature != 0 && (top_k != 0 || top_p < 1); }

  static constexpr int64_t kSeedFactor = 0x2545F4914F6CDD1D;
  static constexpr int64_t kKey = 0x3C79AD4F2BA7E653;
  static constexpr int kRounds = 4;
  static constexpr int kNoiseBits = 23;

  /// A uniform number in (0, 1) for a column, which counts from 1. It comes from Widynski's
  /// Squares, a counter-based generator. Kernels must compute exactly the same.
  static constexpr double noise(int64_t seed, int64_t column) {
    const uint64_t y = (static_cast<uint64_t>(seed) * kSeedFactor + column) * kKey;
    uint64_t x = y;
    for (int round = 0; round < kRounds; ++round) {
      if (round > 0) x = (x << 32U) + (static_cast<int64_t>(x) >> 32);
      x = x * x + y + (round % 2 == 0 ? 0 : kKey);
    }
    const auto bits = static_cast<double>(static_cast<int64_t>(x) >> (64 - kNoiseBits));
    return (bits + 0.5) / (1 << kNoiseBits) + 0.5;
  }

  static constexpr Traits kTraits{.is_costly = true};
  std::string_view name() const { return "sample"; }
  std::string attributes(const Node& node) const;
  void verify(const Check& check) const;
  Read reads(const Graph& graph, const Node& node, size_t operand) const;
  Tensor evaluate(Evaluation& at) const;
  Interval bounds(const Graph& graph, const Node& node, const BoundsOf& of) const;
};

}  // namespace logos::op
