// Products on tensor cores, which multiply 16-bit Reals exactly and sum in binary32.
//
// Nothing is rounded on the way in. An F16 is the sum of two BF16 pieces and an F32 of three, and
// every pair of pieces is multiplied. Quants are small integers, so they go in as they are, and
// their scales are applied to the sum over each group.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "codegen/lanes/blocks.h"
#include "codegen/lanes/product.h"

namespace logos::lanes {
namespace {

using enum Primitive;

/// One ReadFragments gives a square of this size, as four squares of half of it.
constexpr int64_t kSquare = 16;
constexpr int64_t kHalf = kSquare / 2;
constexpr int64_t kSumsOfLane = 4;

/// A product no deeper than this is over before a pipeline would fill.
constexpr int64_t kShallow = 128;
constexpr int64_t kDeepestWindow = 64;
constexpr int64_t kMostSlots = 4;

constexpr uint32_t kUpperHalf = 0xffff0000;
constexpr int32_t kTwoOnes = 0x3f803f80;  // In BF16.

using Square = std::array<Value, 4>;

/// How a side gets to shared memory, and how it lies there: by slot, piece, line and element.
struct Operand {
  Side side;
  int64_t width;  ///< Across, with the padding that whole blocks for the warps need.
  Value first;    ///< Of this warp's block, across.
  bool along_depth = true;
  int64_t pieces = 1;
  std::optional<StoredSide> copied{};  ///< Set if its bytes can go there as they are.
  std::optional<StoredSide> blocks{};  ///< Set if it is staged as quants and their multipliers.
  int64_t multipliers = 0;             ///< A scale, and then a minimum, for each line and step.

  ArrayId values = kNone;
  ArrayId factors = kNone;

  /// The padding puts eight neighbouring lines in different banks.
  int64_t stride(int64_t window) const { return (along_depth ? window : width) + kNarrowRun; }
  int64_t piece_size(int64_t window) const {
    return (along_depth ? width : window) * stride(window);
  }
};

class FragmentProduct : Product {
 public:
  explicit FragmentProduct(const Product& product)
      : Product(product),
        warp_(divide_among_warps(kSquare)),
        lane_(builder.apply(Remainder, builder.thread(), kWarpSize)),
        dtype_(exact_format(Side::Left) == DType::F16 && exact_format(Side::Right) == DType::F16
                   ? DType::F16
                   : DType::BF16),
        left_(describe(Side::Left, warp_.all_rows, warp_.first_row)),
        right_(describe(Side::Right, warp_.all_cols, warp_.first_col)) {
    for (const Operand* side : {&left_, &right_}) {
      if (side->blocks) step_ = std::min(step_, blocks_of(*side->blocks).group());
    }
    if (depth.size <= kSquare) step_ = kSquare;
    choose_pipeline();
  }

  void lower() {
    const int64_t sums = warp_.rows * warp_.cols / kWarpSize;
    sums_ = builder.declare(Space::Private, Type::Real, sums, "sums");
    builder.unrolled("i", sums, [&](Value slot) { builder.write(sums_, {slot}, builder.real(0)); });
    for (Operand* side : {&left_, &right_}) declare(*side);
    if (slots_ == 1) {
      take_turns();
    } else {
      run_pipeline();
    }

    const int64_t stride = warp_.all_cols + kHalf;
    const Storage result{
        .array = builder.declare(Space::Shared, Type::Real, warp_.all_rows * stride, "result"),
        .stride = stride};
    builder.section(purpose() + ": each warp leaves its block of the result.", [&] {
      for_results([&](int64_t row, int64_t col, int64_t slot) {
        for (int64_t own = 0; own < kSumsOfLane; ++own) {
          builder.write(result.array,
                        flatten(builder, {row_of(row, own)}, stride, {col_of(col, own)}),
                        builder.read(sums_, at(slot + own)));
        }
      });
    });
    keep(result, "Take the result.");
  }

 private:
  Offset at(int64_t index) const { return {builder.index(index)}; }
  Value plus(Value x, int64_t more) const { return builder.apply(Add, x, more); }

  BlockBuffer blocks_of(const StoredSide& side) const {
    return {builder, side.buffer, tiles.layout_of(side.buffer)};
  }

  bool has_whole_vectors(const StoredSide& stored, Side side) const {
    const tile::Axis& along = stored.along_depth ? depth : across(side);
    return along.count == kNone && along.size % kNarrowRun == 0 &&
           tiles.layout_of(stored.buffer).row_stride % kNarrowRun == 0 &&
           builder.is_multiple(tiles.scalar(stored.load->operands[1]), kNarrowRun);
  }

  Operand describe(Side side, int64_t width, Value first) const {
    Operand found{side, width, first, runs_along_depth(side)};
    if (const auto blocks = stored_in_blocks(side)) {
      const bool has_minima = block_format(blocks->dtype)->has_minima;
      if (side == Side::Right || !has_minima) {
        found.blocks = blocks;
        found.multipliers = has_minima ? 2 : 1;
        return found;
      }
    }
    const DType format = exact_format(side);
    found.pieces = format == dtype_ ? 1 : format == DType::F16 ? 2 : 3;
    const std::optional<StoredSide> source = stored(side);
    if (source && format == dtype_ && has_whole_vectors(*source, side)) found.copied = source;
    return found;
  }

  bool copies() const { return left_.copied || right_.copied; }

  int64_t slot_bytes(int64_t window) const {
    int64_t bytes = 0;
    for (const Operand* side : {&left_, &right_}) {
      bytes += side->pieces * side->piece_size(window) * size_of(dtype_) +
               side->multipliers * window / step_ * side->width * kRealBytes;
    }
    return bytes;
  }

  /// Copies need two slots in flight to hide their latency. A thread's own loads can only be one
  /// window ahead.
  void choose_pipeline() {
    const bool is_shallow = depth.size <= kShallow;
    const int64_t wanted = is_shallow ? 1 : copies() ? 3 : 2;
    window_ = std::clamp(power_of_two_above(depth.size), step_, kDeepestWindow);
    while (window_ > step_ && wanted * slot_bytes(window_) > workspace_bytes) window_ /= 2;
    slots_ = std::clamp<int64_t>(workspace_bytes / slot_bytes(window_), 1,
                                 wanted > 2 ? kMostSlots : wanted);
  }

  void declare(Operand& side) {
    side.values =
        builder.declare(Space::Shared, Type::Real, slots_ * side.pieces * side.piece_size(window_),
                        "staged", dtype_);
    if (side.multipliers == 0) return;
    side.factors =
        builder.declare(Space::Shared, Type::Real,
                        slots_ * side.multipliers * window_ / step_ * side.width, "scales");
  }

  Value slot_for(Value origin) const {
    return builder.apply(Remainder, builder.apply(Divide, origin, window_), slots_);
  }

  Offset value_place(const Operand& side, Value slot, int64_t piece, Offset k,
                     Offset across) const {
    const Offset within = side.along_depth ? flatten(builder, across, side.stride(window_), k)
                                           : flatten(builder, k, side.stride(window_), across);
    const Value sheet = plus(builder.times(slot, side.pieces), piece);
    return flatten(builder, {sheet}, side.piece_size(window_), within);
  }

  Offset factor_place(const Operand& side, Value slot, int64_t which, Value step,
                      Value across) const {
    const Value sheet = plus(builder.times(slot, side.multipliers), which);
    return flatten(builder, flatten(builder, {sheet}, window_ / step_, {step}), side.width,
                   {across});
  }

  void start_copies(const Operand& side, const StoredSide& source, Value origin) {
    const auto copy = [&](const Coordinate& k, const Coordinate& across) {
      const auto deep = [&](Offset offset) {
        return Offset{builder.times(offset.base, side.along_depth ? kNarrowRun : 1)};
      };
      const auto wide = [&](Offset offset) {
        return Offset{builder.times(offset.base, side.along_depth ? 1 : kNarrowRun)};
      };
      const Element place = in_buffer(source, deep(k.index), wide(across.index));
      const Offset from =
          flatten(builder, place.row, tiles.layout_of(source.buffer).row_stride, place.col);
      const Offset to =
          value_place(side, slot_for(origin), 0, deep(k.position), wide(across.position));
      builder.when(builder.both(k.fits, across.fits), [&] {
        builder.perform({StartCopy{source.buffer, side.values}, {from.base, to.base, k.exists}});
      });
    };
    sweep({side.side, origin, window_, side.along_depth, 1, kNarrowRun}, copy);
  }

  void stage_pieces(const Operand& side, Value origin) {
    const auto stage = [&](const Coordinate& k, const Coordinate& across) {
      Value rest = kNone;
      if (side.blocks) {
        const Element place = in_buffer(*side.blocks, k.index, across.index);
        rest = blocks_of(*side.blocks).steps(place.row, place.col);
      } else {
        rest = element(side.side, k.index, across.index);
      }
      rest = builder.select(k.exists, rest, builder.real(0));
      for (int64_t piece = 0; piece < side.pieces; ++piece) {
        builder.write(side.values,
                      value_place(side, slot_for(origin), piece, k.position, across.position), rest,
                      builder.both(k.fits, across.fits));
        // An infinity is all in its first piece, and leaves no NaN behind.
        const Value taken =
            builder.from_bits(builder.masked(builder.to_bits(rest), kUpperHalf), DType::F32);
        rest = builder.select(builder.apply(Equal, {rest, taken}), builder.real(0),
                              builder.apply(Subtract, {rest, taken}));
      }
    };
    const bool fills_threads = side.width * window_ >= tiles.threads() * kSquare;
    const int64_t run = side.blocks && fills_threads ? kSquare : kNarrowRun;
    sweep({side.side, origin, window_, side.along_depth, run}, stage);
  }

  void stage_multipliers(const Operand& side, const StoredSide& source, Value origin) {
    const auto stage = [&](const Coordinate& step, const Coordinate& across) {
      const auto [row, col, slot] =
          in_buffer(source, {builder.times(step.index.base, step_)}, across.index);
      BlockBuffer blocks = blocks_of(source);
      for (int64_t which = 0; which < side.multipliers; ++which) {
        builder.write(
            side.factors,
            factor_place(side, slot_for(origin), which, step.position.base, across.position.base),
            which == 0 ? blocks.scale(row, col) : blocks.minimum(row, col),
            builder.both(step.fits, across.fits));
      }
    };
    sweep({side.side, origin, window_, true, 1, step_}, stage);
  }

  /// Fills the slot of the window at `origin`, with zeros past the depth's end. `meanwhile` runs
  /// once the copies are on their way.
  void stage(Value origin, const std::function<void()>& meanwhile = [] {}) {
    for (const Operand* side : {&left_, &right_}) {
      if (side->copied) start_copies(*side, *side->copied, origin);
    }
    meanwhile();
    for (const Operand* side : {&left_, &right_}) {
      if (!side->copied) stage_pieces(*side, origin);
      if (side->blocks) stage_multipliers(*side, *side->blocks, origin);
    }
    await_copies(std::max<int64_t>(slots_ - 2, 0));
  }

  void await_copies(int64_t pending) {
    if (copies()) builder.perform({AwaitCopies{static_cast<int>(pending)}});
  }

  void take_turns() {
    builder.loop("depth", builder.index(0), depth_end(), window_, [&](Value origin) {
      builder.section(fmt::format("Stage {} of the depth.", window_), [&] { stage(origin); });
      builder.section("Multiply what is staged.", [&] { multiply(builder.index(0)); });
    });
  }

  /// Each pass fills the slot that the one before it read, so one barrier a pass is enough.
  void run_pipeline() {
    const int64_t lead = (slots_ - 1) * window_;
    builder.section(fmt::format("Stage the first {} of the depth.", lead), [&] {
      for (int64_t origin = 0; origin < lead; origin += window_) stage(builder.index(origin));
    });
    builder.loop("depth", builder.index(0), depth_end(), window_, [&](Value origin) {
      builder.section("Multiply one slot while another is filled.",
                      [&] { stage(plus(origin, lead), [&] { multiply(slot_for(origin)); }); });
    });
    await_copies(0);
  }

  Square read_square(const Operand& side, Value slot, int64_t piece, int64_t k, int64_t across) {
    const Value line = builder.apply(Remainder, lane_, kHalf);
    const Value square = builder.apply(Divide, lane_, kHalf);
    Value wide = builder.add(side.first, builder.times(builder.apply(Remainder, square, 2), kHalf));
    Value deep = builder.times(builder.apply(Divide, square, 2), kHalf);
    Value& lines = side.along_depth ? wide : deep;
    lines = builder.add(lines, line);
    const int64_t stride = side.stride(window_);
    const int64_t further = piece * side.piece_size(window_) +
                            (side.along_depth ? across * stride + k : k * stride + across);
    const Value offset = plus(value_place(side, slot, 0, {deep}, {wide}).base, further);

    const ArrayId run = builder.declare(Space::Private, Type::Index, 4, "square");
    builder.perform({ReadFragments{side.values, run, !side.along_depth}, {offset}});
    return {builder.read(run, at(0)), builder.read(run, at(1)), builder.read(run, at(2)),
            builder.read(run, at(3))};
  }

  /// For each square of the warp's block across, its squares along one step, piece by piece.
  std::vector<std::vector<Square>> read_step(const Operand& side, int64_t extent, Value slot,
                                             int64_t first) {
    std::vector<std::vector<Square>> squares(extent / kSquare);
    for (int64_t across = 0; across < extent; across += kSquare) {
      for (int64_t k = first; k < first + step_; k += kSquare) {
        for (int64_t piece = 0; piece < side.pieces; ++piece) {
          squares[across / kSquare].push_back(read_square(side, slot, piece, k, across));
        }
      }
    }
    return squares;
  }

  /// Calls `body` with the corner, within the warp's block, of each result of 16 by 8.
  void for_results(const std::function<void(int64_t row, int64_t col, int64_t slot)>& body) const {
    int64_t slot = 0;
    for (int64_t row = 0; row < warp_.rows; row += kSquare) {
      for (int64_t col = 0; col < warp_.cols; col += kHalf, slot += kSumsOfLane) {
        body(row, col, slot);
      }
    }
  }

  Value row_of(int64_t corner, int64_t own) const {
    return plus(builder.add(warp_.first_row, builder.apply(Divide, lane_, 4)),
                corner + own / 2 * kHalf);
  }

  Value col_of(int64_t corner, int64_t own) const {
    const Value pair = builder.times(builder.apply(Remainder, lane_, 4), 2);
    return plus(builder.add(warp_.first_col, pair), corner + own % 2);
  }

  /// Adds a step's products with one half of the right side's squares, the smallest pieces first.
  void add_products(ArrayId sums, int64_t slot, const std::vector<Square>& left,
                    const std::vector<Square>& right, int64_t half) {
    for (int64_t a = left_.pieces - 1; a >= 0; --a) {
      for (int64_t b = right_.pieces - 1; b >= 0; --b) {
        for (int64_t k = 0; k < step_ / kSquare; ++k) {
          const Square& x = left[k * left_.pieces + a];
          const Square& y = right[k * right_.pieces + b];
          builder.perform({MultiplyFragments{sums, dtype_},
                           {at(slot).base, x[0], x[1], x[2], x[3], y.at(half), y.at(half + 2)}});
        }
      }
    }
  }

  ArrayId products_alone(const std::vector<Square>& left, const std::vector<Square>& right,
                         int64_t half) {
    const ArrayId part = builder.declare(Space::Private, Type::Real, kSumsOfLane, "part");
    for (int64_t own = 0; own < kSumsOfLane; ++own) builder.write(part, at(own), builder.real(0));
    add_products(part, 0, left, right, half);
    return part;
  }

  void multiply_step(Value slot, int64_t step) {
    const auto left = read_step(left_, warp_.rows, slot, step * step_);
    const auto right = read_step(right_, warp_.cols, slot, step * step_);
    const auto factor = [&](const Operand& side, int64_t which, Value across) {
      return builder.read(side.factors, factor_place(side, slot, which, at(step).base, across));
    };
    const Value ones = builder.index(kTwoOnes);
    ArrayId row_totals = kNone;

    for_results([&](int64_t row, int64_t col, int64_t first) {
      const std::vector<Square>& a = left[row / kSquare];
      const std::vector<Square>& b = right[col / kSquare];
      const int64_t half = col / kHalf % 2;
      // Tensor cores truncate their sums, which would drop small pieces beside a long sum.
      if (left_.pieces * right_.pieces == 1 && !left_.blocks && !right_.blocks) {
        return add_products(sums_, first, a, b, half);
      }
      if (right_.multipliers > 1 && col == 0) {
        row_totals = products_alone(a, {b.size(), Square{ones, ones, ones, ones}}, 0);
      }
      const ArrayId part = products_alone(a, b, half);
      for (int64_t own = 0; own < kSumsOfLane; ++own) {
        Value term = builder.read(part, at(own));
        if (right_.blocks)
          term = builder.apply(Multiply, {term, factor(right_, 0, col_of(col, own))});
        if (right_.multipliers > 1) {
          const Value less =
              builder.apply(Multiply, {builder.read(row_totals, at(own)), builder.real(-1)});
          term = builder.multiply_add(less, factor(right_, 1, col_of(col, own)), term);
        }
        const Value scale = left_.blocks ? factor(left_, 0, row_of(row, own)) : builder.real(1);
        const Offset place = at(first + own);
        builder.write(sums_, place, builder.multiply_add(term, scale, builder.read(sums_, place)));
      }
    });
  }

  void multiply(Value slot) {
    for (int64_t step = 0; step < window_ / step_; ++step) multiply_step(slot, step);
  }

  WarpBlocks warp_;
  Value lane_;
  DType dtype_;
  Operand left_;
  Operand right_;
  int64_t step_ = kRun;  ///< The depth that is summed before any scale is applied.
  int64_t window_ = 0;
  int64_t slots_ = 1;
  ArrayId sums_ = kNone;
};

}  // namespace

void multiply_fragments(const Product& product) { FragmentProduct(product).lower(); }

}  // namespace logos::lanes
