// Draws a column from a row of logits, in passes over the row and with no sort.
#include <cmath>
#include <limits>

#include "codegen/skeletons/ranking.h"
#include "codegen/skeletons/skeletons.h"

namespace logos::tile {
namespace {

using op::Sample;

/// A filter's threshold is sought between these weights, by halving their ratio's logarithm until
/// they are neighbours in binary32.
constexpr double kLightest = 1e-36;
constexpr double kPastHeaviest = 2;
constexpr int64_t kHalvings = 31;

class SampleWriter {
 public:
  SampleWriter(TaskWriter& writer, const Node& node, Range row)
      : writer_(writer),
        node_(node),
        sample_(node.as<Sample>()),
        row_(row),
        width_(writer.graph()[node.operands[0]].type.cols),
        step_(writer.task().schedule.tile_depth) {}

  Value draw() {
    if (sample_.temperature == 0) return best([&](Range cols) { return logits(cols); });
    peak_ = reduce(Primitive::Max, -std::numeric_limits<double>::infinity(),
                   [&](Range cols) { return without_nan(logits(cols)); });
    const Value least = max(sample_.searches_weights() ? least_kept() : one(0), one(sample_.min_p));
    return best([&](Range cols) {
      const Value weight = weights(cols);
      const Value wait = writer_.apply(Primitive::Ln, {noise(cols)}) * -1;
      return select(weight < least, weight.like(0), weight / wait);
    });
  }

 private:
  Value one(double value) { return writer_.broadcast(writer_.real(value), {}, {}); }

  static Value without_nan(Value x) {
    return select(equal(x, x), x, x.like(-std::numeric_limits<double>::infinity()));
  }

  Value columns(Range cols) {
    return writer_.iota(Direction::Cols, cols.axis, Element::Int) + (cols.start + 1);
  }

  Value logits(Range cols) {
    const Value x = writer_.real_tile(node_.operands[0], row_, cols);
    if (node_.operands.size() < 3) return x;
    const Value seen = writer_.real_tile(node_.operands[2], row_, cols);
    const Value penalised = select(x.like(0) < x, x / sample_.penalty, x * sample_.penalty);
    return select(equal(seen, seen.like(0)), x, penalised);
  }

  Value weights(Range cols) { return exp((logits(cols) - peak_) / sample_.temperature); }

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
        width_, step_, {one(start)}, [&](Range cols, const Builder::Values& total) {
          return Builder::Values{
              writer_.apply(primitive, {total[0], writer_.reduce(primitive, term(cols))})};
        })[0];
  }

  Value best(const std::function<Value(Range)>& key) {
    return best_in_steps(writer_, width_, step_, no_best(writer_, Element::Real),
                         [&](Range cols) { return best_of(rank_key(key(cols)), columns(cols)); })
        .place;
  }

  /// The number, or the sum, of the stored weights that are at least `least`.
  Value measure_from(Value least, bool counts) {
    return reduce(Primitive::Add, 0, [&](Range cols) {
      const Value weight = writer_.load(notes(), row_, cols);
      return select(least <= weight, counts ? weight.like(1) : weight, weight.like(0));
    });
  }

  /// The greatest threshold, from `low` up, that leaves at least `wanted`.
  Value threshold(Value low, Value wanted, bool counts) {
    return writer_.loop(writer_.integer(0), writer_.integer(kHalvings), 1,
                        {low, one(kPastHeaviest)}, [&](Value, const Builder::Values& ends) {
                          const Value middle = sqrt(ends[0]) * sqrt(ends[1]);
                          const Value is_enough = wanted <= measure_from(middle, counts);
                          return Builder::Values{select(is_enough, middle, ends[0]),
                                                 select(is_enough, ends[1], middle)};
                        })[0];
  }

  Value least_kept() {
    writer_.for_steps(width_, step_, {}, [&](Range cols, const Builder::Values&) {
      writer_.store(notes(), row_.start, cols.start, weights(cols));
      return Builder::Values{};
    });
    Value least = one(kLightest);
    if (sample_.top_k != 0) least = threshold(least, one(static_cast<double>(sample_.top_k)), true);
    if (sample_.top_p < 1)
      least = threshold(least, measure_from(least, false) * sample_.top_p, false);
    return min(least, one(1));  // The heaviest always stays.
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
