#include "codegen/lanes/blocks.h"

#include <bit>
#include <cstdlib>
#include <limits>

namespace logos::lanes {
namespace {

using enum Primitive;

constexpr int64_t kWordBits = 32;

/// Between 2^23 and 2^24 a float32's low bits count ones. So an integer that is added to this
/// number's bits becomes a Real without a conversion, which a GPU does at a fraction of the rate.
constexpr float kWholeNumbers = 0x1.8p23F;

}  // namespace

BlockBuffer::BlockBuffer(Builder& builder, ArrayId array, const Layout& layout)
    : builder_(builder),
      array_(array),
      format_(*block_format(layout.dtype)),
      planes_(planes_of(format_, layout.cols)) {}

Value BlockBuffer::divided(Value x, int64_t power_of_two) {
  return builder_.apply(ShiftRight, x, std::countr_zero(static_cast<uint64_t>(power_of_two)));
}

Value BlockBuffer::place(Offset row, Value byte) {
  const Value start = builder_.times(builder_.sum(row), planes_.row_bytes);
  return builder_.add(start, builder_.convert(byte, builder_.type_of(start)));
}

Value BlockBuffer::field(const Plane& plane, Offset row, Offset col) {
  const int64_t run = builder_.aligned_length(col);
  const Value first_col = builder_.convert(run == 0 ? builder_.sum(col) : col.base, Type::Index);
  const Value first_bit = builder_.apply(
      Add, builder_.times(divided(first_col, plane.elements), plane.bits), 8 * plane.start);
  const Value first_word = place(row, builder_.times(divided(first_bit, kWordBits), 4));

  // A run's fields are aligned to their total size, so they lie in one word or fill several.
  const Value within = run <= plane.elements
                           ? builder_.index(0)
                           : builder_.times(divided(col.run, plane.elements), plane.bits);
  const int64_t words = run / plane.elements * plane.bits / kWordBits;
  const Value word =
      words > 1 ? builder_.read_from_run(array_, first_word, words, divided(within, kWordBits))
                : builder_.read(array_, {first_word});
  const Value shift = words > 0
                          ? builder_.apply(Remainder, within, kWordBits)
                          : builder_.add(builder_.apply(Remainder, first_bit, kWordBits), within);
  return builder_.bit_field(word, shift, {plane.bits, plane.is_signed});
}

Value BlockBuffer::multiplier(int64_t halves, int64_t bytes, Offset row, Offset col) {
  const Value half =
      builder_.from_bits(field({halves, 16, false, format_.size}, row, col), DType::F16);
  if (format_.group == 0) return half;
  const Value of_group = builder_.apply(ToReal, {field({bytes, 8, true, format_.group}, row, col)});
  return builder_.apply(Multiply, {half, of_group});
}

Value BlockBuffer::scale(Offset row, Offset col) {
  return builder_.named(multiplier(planes_.scales, planes_.group_scales, row, col), "scale");
}

Value BlockBuffer::minimum(Offset row, Offset col) {
  return multiplier(planes_.minima, planes_.group_minima, row, col);
}

Value BlockBuffer::steps(Offset row, Offset col) {
  Value quant = field({0, format_.low_bits, format_.low_bits == 8}, row, col);
  if (format_.high_bits != 0) {
    const Value high = field({planes_.high, format_.high_bits, false}, row, col);
    quant = builder_.add(quant, builder_.times(high, int64_t{1} << format_.low_bits));
  }
  const Value raised = builder_.from_bits(
      builder_.apply(Add, builder_.named(quant, "quant"), std::bit_cast<int32_t>(kWholeNumbers)),
      DType::F32);
  return builder_.apply(Subtract,
                        {raised, builder_.real(kWholeNumbers + static_cast<float>(format_.zero))});
}

Value BlockBuffer::decode(Offset row, Offset col) {
  const Value count = steps(row, col);
  const Value unit = scale(row, col);
  if (!format_.has_minima) return builder_.apply(Multiply, {unit, count});
  return builder_.multiply_add(unit, count,
                               builder_.apply(Multiply, {minimum(row, col), builder_.real(-1)}));
}

/// A run has as many words of a plane as each of its elements has bits there.
std::vector<Value> BlockBuffer::words_of_run(int64_t start, int bits, Offset row, Value col) {
  const Value byte = builder_.times(divided(builder_.convert(col, Type::Index), 8), bits);
  const Value first = place(row, builder_.apply(Add, byte, start));
  if (bits == 1) return {builder_.read(array_, {first})};
  std::vector<Value> words;
  words.reserve(bits);
  for (int word = 0; word < bits; ++word) {
    words.push_back(builder_.read_from_run(array_, first, bits, builder_.index(word)));
  }
  return words;
}

std::vector<Value> BlockBuffer::quant_words(Offset row, Value col) {
  std::vector<Value> low = words_of_run(0, format_.low_bits, row, col);
  if (format_.low_bits == 8) return low;
  const int bits = format_.high_bits;
  const std::vector<Value> high =
      bits == 0 ? std::vector<Value>{} : words_of_run(planes_.high, bits, row, col);

  const auto shifted = [&](Value word, int up) {
    if (up == 0) return word;
    return builder_.bitwise(up > 0 ? Bitwise::ShiftLeft : Bitwise::ShiftRight, word,
                            builder_.index(std::abs(up)));
  };
  const auto either = [&](Value a, Value b) { return builder_.bitwise(Bitwise::Or, a, b); };
  const auto ones = [](int count) { return (1U << count) - 1; };
  // The high bits of eight elements, with those of each pair at the bottom of a byte.
  const auto high_pairs = [&](int eight) {
    const int first = eight * 8 * bits;
    Value word = builder_.bit_field(high[first / kWordBits], builder_.index(first % kWordBits),
                                    {8 * bits, false});
    word = builder_.masked(either(word, shifted(word, 16 - 4 * bits)), ones(4 * bits) * 0x10001);
    return either(word, shifted(word, 8 - 2 * bits));
  };

  constexpr uint32_t kEachByte = 0x01010101;
  std::vector<Value> words;
  for (int eight = 0; eight < std::ssize(low); ++eight) {
    for (const int odd : {0, 1}) {
      Value word = builder_.masked(shifted(low[eight], -4 * odd), ones(4) * kEachByte);
      if (bits != 0) {
        const Value raised = shifted(high_pairs(eight), 4 - bits * odd);
        word = either(word, builder_.masked(raised, (ones(bits) << 4) * kEachByte));
      }
      words.push_back(word);
    }
  }
  return words;
}

void BlockBuffer::encode(const Spread& cols, Value step,
                         const std::function<Value(const Coordinate&)>& value_at, Offset row,
                         Value row_exists, Value first_col) {
  const Value infinity = builder_.real(std::numeric_limits<float>::infinity());
  const ArrayId values = builder_.declare(Space::Private, Type::Real, cols.run, "values");
  const ArrayId largest = builder_.declare(Space::Private, Type::Real, 1, "largest");
  const Offset only{builder_.index(0)};
  builder_.write(largest, only, builder_.real(0));
  for_run(builder_, cols, step, [&](const Coordinate& col) {
    const Value x = value_at(col);
    builder_.write(values, {col.in_run}, x);
    // Min turns a NaN into an infinity, which no Max can skip.
    const Value size = builder_.apply(Min, {builder_.apply(Abs, {x}), infinity});
    builder_.write(largest, only, builder_.apply(Max, {size, builder_.read(largest, only)}));
  });

  const Spread block{.threads = kRun / cols.run};
  const Combined extreme = combine_in_warp(builder_, block, Max, builder_.read(largest, only));
  const Value unit =
      builder_.named(builder_.apply(Divide, {extreme.value, builder_.real(127)}), "unit");
  const Value is_finite = builder_.less(unit, infinity);
  const Value is_normal = builder_.both(
      builder_.apply(LessOrEqual, {builder_.real(std::numeric_limits<float>::min()), unit}),
      is_finite);
  const Value scale =
      builder_.select(is_finite, unit, builder_.real(std::numeric_limits<float>::quiet_NaN()));

  for_run(builder_, cols, step, [&](const Coordinate& col) {
    const Value exists = builder_.both(row_exists, col.exists);
    const Value steps = builder_.apply(Divide, {builder_.read(values, {col.in_run}), unit});
    const Value quant =
        builder_.convert(builder_.select(is_normal, steps, builder_.real(0)), Type::Index);
    const Value column =
        builder_.add(builder_.convert(first_col, Type::Index), builder_.sum(col.index));
    builder_.write(array_, {place(row, column)}, quant, exists);

    const Value is_first = builder_.both(builder_.apply(Equal, col.in_run, 0), extreme.is_leader);
    const Value byte =
        builder_.apply(Add, builder_.times(divided(column, kRun), 2), planes_.scales);
    builder_.write(array_, {place(row, byte)}, scale, builder_.both(is_first, exists));
  });
}

}  // namespace logos::lanes
