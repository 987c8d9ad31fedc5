// Draws a column from a row of logits, in passes over the row and with no sort.
#include <algorithm>
#include <cmath>
#include <limits>

#include "codegen/skeletons/ranking.h"
#include "codegen/skeletons/skeletons.h"

namespace logos::tile {
namespace {

using op::Sample;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kGreatest = std::numeric_limits<float>::max();
constexpr double kLeast = std::numeric_limits<float>::min();

/// Enough to go from the two infinities to neighbours: one for the sign, nine for the exponent, and
/// the rest for the digits.
constexpr int64_t kHalvings = 35;

/// A float that leaves about as many others on either side.
Value middle_of(Value low, Value high) {
  const Value near = max(min(abs(low), abs(high)), low.like(kLeast));
  const Value far = min(max(abs(low), abs(high)), low.like(kGreatest));
  const Value size = select(far * 0.5 <= near, near + (far - near) * 0.5, sqrt(near) * sqrt(far));
  return select(low < 0, select(low.like(0) < high, low.like(0), size * -1), size);
}

class SampleWriter {
 public:
  SampleWriter(TaskWriter& writer, const Node& node, Range row)
      : writer_(writer),
        node_(node),
        sample_(node.as<Sample>()),
        row_(row),
        width_(writer.graph()[node.operands[0]].type.cols()),
        step_(writer.task().schedule.tile_depth) {}

  Value draw() {
    if (sample_.temperature == 0) return best([&](Range cols) { return logits(cols); });
    peak_ =
        reduce(Primitive::Max, -kInfinity, [&](Range cols) { return without_nan(reals(cols)); });
    const Value least = sample_.searches_logits() ? least_kept() : one(-kInfinity);
    return best([&](Range cols) {
      const Value weight = weights(cols);
      Value wait = writer_.apply(Primitive::Ln, {noise(cols)}) * -1;
      // With no noise, the first maximum wins.
      if (sample_.is_given_temperature) wait = select(one(0) < temperature(), wait, one(1));
      const Value zero = weight.like(0);
      return select(reals(cols) < least, zero, select(weight < sample_.min_p, zero, weight / wait));
    });
  }

 private:
  Value one(double value) { return writer_.broadcast(writer_.real(value), {}, {}); }

  static Value without_nan(Value x) { return select(equal(x, x), x, x.like(-kInfinity)); }

  Value columns(Range cols) {
    return writer_.iota(Direction::Cols, cols.axis, Element::Int) + (cols.start + 1);
  }

  Value logits(Range cols) {
    const Value given = writer_.tile(node_.operands[0], row_, cols);
    if (!sample_.has_seen(node_)) return given;
    const Value x = to_real(given);
    const Value seen = writer_.real_tile(node_.operands[2], row_, cols);
    const Value penalised = select(x.like(0) < x, x / sample_.penalty, x * sample_.penalty);
    return select(equal(seen, seen.like(0)), x, penalised);
  }

  Value reals(Range cols) { return to_real(logits(cols)); }

  Value temperature() {
    if (!sample_.is_given_temperature) return one(std::min(sample_.temperature, kGreatest));
    return writer_.real_tile(node_.operands.back(), row_, writer_.whole(1));
  }

  Value weights(Range cols) {
    return exp((reals(cols) - peak_) / min(max(temperature(), one(kLeast)), one(kGreatest)));
  }

  Value noise(Range cols) {
    const auto shifted = [&](Value x, int bits) {
      return writer_.apply(Primitive::ShiftRight, {x, writer_.integer(bits)});
    };
    const Value seed = writer_.tile(node_.operands[1], row_, writer_.whole(1));
    const Value key = writer_.integer(Sample::kKey);
    const Value y = (seed * writer_.integer(Sample::kSeedFactor) + columns(cols)) * key;
    Value x = y;
    for (int round = 0; round < Sample::kRounds; ++round) {
      if (round > 0) x = x * writer_.integer(int64_t{1} << 32) + shifted(x, 32);
      x = x * x + (round % 2 == 0 ? y : y + key);
    }
    const Value bits = shifted(x, 64 - Sample::kNoiseBits) + (1 << (Sample::kNoiseBits - 1));
    return (to_real(bits) + 0.5) * std::ldexp(1.0, -Sample::kNoiseBits);
  }

  Value reduce(Primitive primitive, double start, const std::function<Value(Range)>& term) {
    return writer_.for_steps(
        {width_}, step_, {one(start)}, [&](Range cols, const Builder::Values& total) {
          return Builder::Values{
              writer_.apply(primitive, {total[0], writer_.reduce(primitive, term(cols))})};
        })[0];
  }

  Value best(const std::function<Value(Range)>& key) {
    const Element element = key(writer_.whole(1)).type().element;
    return best_in_steps(writer_, width_, step_, no_best(writer_, element),
                         [&](Range cols) { return best_of(rank_key(key(cols)), columns(cols)); })
        .place;
  }

  /// How many logits are at least `least`, or the sum of their stored weights.
  Value measure_from(Value least, bool counts) {
    return reduce(Primitive::Add, 0, [&](Range cols) {
      const Value share = counts ? writer_.real(1) : writer_.load(notes(), row_, cols);
      return select(least <= reals(cols), share, share.like(0));
    });
  }

  /// The greatest logit, from `low` up, that leaves at least `wanted`.
  Value threshold(Value low, Value wanted, bool counts) {
    return writer_.loop(writer_.integer(0), writer_.integer(kHalvings), 1, {low, one(kInfinity)},
                        [&](Value, const Builder::Values& ends) {
                          const Value middle = max(middle_of(ends[0], ends[1]), ends[0]);
                          const Value is_enough = wanted <= measure_from(middle, counts);
                          return Builder::Values{select(is_enough, middle, ends[0]),
                                                 select(is_enough, ends[1], middle)};
                        })[0];
  }

  Value least_kept() {
    Value least = one(-kInfinity);
    if (sample_.top_k != 0) least = threshold(least, one(static_cast<double>(sample_.top_k)), true);
    if (sample_.top_p < 1) {
      writer_.for_steps({width_}, step_, {}, [&](Range cols, const Builder::Values&) {
        writer_.store(notes(), row_.start, cols.start, weights(cols));
        return Builder::Values{};
      });
      least = threshold(least, measure_from(least, false) * sample_.top_p, false);
    }
    return min(least, peak_);  // The likeliest always stays.
  }

  int notes() { return writer_.buffer(writer_.task().partials[0]); }

  TaskWriter& writer_;
  const Node& node_;
  const Sample& sample_;
  Range row_;
  int64_t width_;
  int64_t step_;
  Value peak_;
};

}  // namespace

Value sample(TaskWriter& writer, const Node& node, Range row) {
  return SampleWriter(writer, node, row).draw();
}

}  // namespace logos::tile
