#include "codegen/lanes/dot.h"

#include <fmt/format.h>

#include <algorithm>

namespace logos::lanes {
namespace {

using tile::Direction;
using tile::ValueId;

constexpr int64_t kMostStreamedRows = 8;
constexpr int64_t kMostStagedDepth = 32;
constexpr int64_t kRealBytes = 4;
constexpr int64_t kSharedRun = kVectorBytes / kRealBytes;

/// Of 2-byte elements, what one load gives. Only one row has the registers for longer runs, which
/// quants need to fill a load.
constexpr int64_t kLongestRun = 8;

/// Eight 16-byte loads side by side fill a cache line.
constexpr int64_t kLeastThreadsOnDepth = 8;

/// For each thread: 32 KB for a block, which keeps memory busy through its latency.
constexpr int64_t kLoadsInFlight = 8;

class Product {
 public:
  Product(Tiles& tiles, ValueId id, int64_t workspace_bytes)
      : tiles_(tiles),
        builder_(tiles.builder()),
        id_(id),
        operands_(tiles.part()[id].operands),
        type_(tiles.part()[id].type),
        depth_(shared_depth()),
        workspace_(workspace_bytes / kRealBytes) {}

  void lower() {
    if (type_.rows.size <= kMostStreamedRows) {
      stream();
    } else {
      multiply_staged();
    }
  }

 private:
  /// How the threads share the work.
  struct Division {
    Spread rows;
    Spread depth;
    Spread cols;
  };

  tile::Axis shared_depth() const {
    const tile::Axis& left = tiles_.part()[operands_[0]].type.cols;
    return left.count != kNone ? left : tiles_.part()[operands_[1]].type.rows;
  }

  std::string purpose() const {
    return fmt::format("Multiply {} x {} by {} x {}", type_.rows.size, depth_.size, depth_.size,
                       type_.cols.size);
  }

  Value slot_of(const Division& division, Value row_slot, const Coordinate& col) {
    return builder_.add(builder_.times(row_slot, division.cols.slots()), col.slot);
  }

  /// Adds this thread's share of the depth to its sums. Each element of either side is fetched
  /// once, and used for a whole row or column of the thread's block.
  void accumulate(ArrayId sums, const Division& division, int64_t steps_together,
                  const Tiles::Producer& left, const Tiles::Producer& right) {
    const Spread& depth = division.depth;
    const int64_t rows = division.rows.slots();
    for_steps(builder_, depth, steps_together, [&](Value step) {
      const ArrayId factors =
          builder_.declare(Space::Private, Type::Real, rows * depth.run, "left");
      const auto factor_at = [&](Value row_slot, const Coordinate& k) {
        return flatten(builder_, {row_slot}, depth.run, {k.in_run});
      };
      for_each(builder_, division.rows, Unroll::Fully, [&](const Coordinate& row) {
        for_run(builder_, depth, step, [&](const Coordinate& k) {
          builder_.write(factors, factor_at(row.slot, k), left({row.index, k.index}));
        });
      });

      const auto add_products = [&](const Coordinate& k, const Coordinate& col) {
        const Value weight = right({k.index, col.index});
        builder_.unrolled("r", rows, [&](Value row_slot) {
          const Offset slot{slot_of(division, row_slot, col)};
          const Value factor = builder_.read(factors, factor_at(row_slot, k));
          const Value before = builder_.read(sums, slot);
          const Value after = builder_.multiply_add(factor, weight, before);
          builder_.write(sums, slot, builder_.select(k.exists, after, before));
        });
      };
      for_steps(builder_, division.cols, division.cols.steps(), [&](Value col_step) {
        for_run(builder_, depth, step, [&](const Coordinate& k) {
          for_run(builder_, division.cols, col_step,
                  [&](const Coordinate& col) { add_products(k, col); });
        });
      });
    });
  }

  Value addend(const Element& at) {
    return operands_.size() > 2 ? tiles_.element(operands_[2], at) : builder_.real(0);
  }

  /// Neighbouring threads follow the grain of the right side, so that their loads coalesce.
  Division divide_for_streaming() const {
    Division division{tiles_.spread(type_.rows), tiles_.spread(depth_), tiles_.spread(type_.cols)};
    auto& [rows, depth, cols] = division;
    const int64_t threads = tiles_.threads();
    const Grain grain = tiles_.grain(operands_[1]);
    const int64_t longest_run =
        rows.size <= 4 ? std::min(grain.vector_length, kLongestRun) : kSharedRun;
    const auto overflows = [&] {
      return copies_left(depth) > 1 && copies_left(depth) * rows.size * cols.size > workspace_;
    };

    if (grain.direction == Direction::Rows) {
      // Two or more columns to a thread share its elements of the left side.
      depth.run = run_for(depth.size, rows.size == 1 ? grain.vector_length : longest_run);
      const int64_t for_two_columns = 2 * threads / power_of_two_above(cols.size);
      deal(depth, cols, std::max(kLeastThreadsOnDepth, for_two_columns), threads);
      cols.window = cols.threads * std::min<int64_t>(cols.steps(), rows.size <= 4 ? 4 : 2);
    } else {
      cols.run = run_for(cols.size, longest_run);
      deal(cols, depth, threads, threads);
      while (overflows()) {
        depth.stride = cols.threads *= 2;
        depth.threads /= 2;
      }
      cols.window = cols.threads * cols.run;
    }
    return division;
  }

  void stream() {
    Division division = divide_for_streaming();
    const int64_t rows = type_.rows.size;
    const int64_t cols = type_.cols.size;
    const int64_t copies = copies_left(division.depth);
    const Storage partials{
        builder_.declare(Space::Shared, Type::Real, copies * rows * cols, "partials"), copies};

    builder_.section(purpose() + ", each thread taking a share of the depth.", [&] {
      const Value end = builder_.index(cols);
      builder_.loop("col", builder_.index(0), end, division.cols.window, [&](Value origin) {
        division.cols.origin = origin;
        stream_window(division, partials.array);
      });
    });
    tiles_.keep(id_, "product", "Add up the shares.", [&](const Element& at) {
      const Value sum = tiles_.read(partials, type_, at);
      return operands_.size() > 2 ? builder_.add(sum, addend(at)) : sum;
    });
  }

  void stream_window(const Division& division, ArrayId partials) {
    const int64_t slots = division.rows.slots() * division.cols.slots();
    const ArrayId sums = builder_.declare(Space::Private, Type::Real, slots, "sums");
    builder_.unrolled("i", slots,
                      [&](Value slot) { builder_.write(sums, {slot}, builder_.real(0)); });

    const int64_t loads = type_.rows.size <= 4 ? kLoadsInFlight : kLoadsInFlight / 2;
    const int64_t steps_together =
        ceil_div(loads, division.cols.steps() * ceil_div(division.depth.run, kLongestRun));
    accumulate(sums, division, steps_together, tiles_.elements_of(operands_[0]),
               tiles_.elements_of(operands_[1]));

    for_each(builder_, division.rows, Unroll::Fully, [&](const Coordinate& row) {
      for_each(builder_, division.cols, Unroll::Fully, [&](const Coordinate& col) {
        const Value share = builder_.read(sums, {slot_of(division, row.slot, col)});
        const Combined sum = combine_in_warp(builder_, division.depth, Primitive::Add, share);
        const Offset line = flatten(builder_, {sum.copy}, type_.rows.size, row.index);
        const Value is_wanted = builder_.both(builder_.both(sum.is_leader, row.exists), col.exists);
        builder_.write(partials, flatten(builder_, line, type_.cols.size, col.index), sum.value,
                       is_wanted);
      });
    });
  }

  /// A piece of one side in shared memory. Its rows are padded, to spread them over the banks.
  struct Staged {
    ArrayId array;
    int64_t stride;
  };

  static int64_t padded(int64_t cols) { return round_up(cols, kSharedRun) + kSharedRun; }

  Staged declare_staged(int64_t rows, int64_t cols, std::string name) {
    return {builder_.declare(Space::Shared, Type::Real, rows * padded(cols), std::move(name)),
            padded(cols)};
  }

  Tiles::Producer elements_of(const Staged& staged) {
    return [this, staged](const Element& at) {
      return builder_.read(staged.array, flatten(builder_, at.row, staged.stride, at.col));
    };
  }

  /// Copies a window of the depth. Zeros stand for the depth that does not exist, and duplicates
  /// for the rows or columns that do not, so that the inner loop needs no masks.
  void stage(ValueId side, Direction deep, Value origin, int64_t window, const Staged& staged) {
    const bool is_left = deep == Direction::Cols;
    Spread depth = tiles_.spread(depth_);
    Spread width = tiles_.spread(is_left ? type_.rows : type_.cols);
    depth.origin = origin;
    depth.window = window;

    const Grain grain = tiles_.grain(side);
    const bool along_depth = grain.direction == deep;
    Spread& inner = along_depth ? depth : width;
    Spread& outer = along_depth ? width : depth;
    inner.run = run_for(inner.size, std::min({grain.vector_length, window, kLongestRun}));
    deal(inner, outer, tiles_.threads(), tiles_.threads());

    for_each(builder_, outer, Unroll::Partly, [&](const Coordinate& line) {
      for_each(builder_, inner, Unroll::Partly, [&](const Coordinate& item) {
        const Coordinate& k = along_depth ? item : line;
        const Coordinate& across = along_depth ? line : item;
        const Coordinate& row = is_left ? across : k;
        const Coordinate& col = is_left ? k : across;
        const Value value = tiles_.element(side, {row.index, col.index});
        builder_.write(staged.array, flatten(builder_, row.position, staged.stride, col.position),
                       builder_.select(k.exists, value, builder_.real(0)),
                       builder_.both(k.fits, across.fits));
      });
    });
  }

  int64_t staged_depth() const {
    int64_t window = std::clamp(power_of_two_above(depth_.size), kSharedRun, kMostStagedDepth);
    while (window > kSharedRun &&
           type_.rows.size * padded(window) + window * padded(type_.cols.size) > workspace_) {
      window /= 2;
    }
    return window;
  }

  void multiply_staged() {
    const Storage sums = tiles_.allocate(id_, Home::Registers, "sums");
    builder_.section(purpose() + ", each thread keeping a block of the result.", [&] {
      tiles_.fill(sums, type_, [&](const Element& at) { return addend(at); });
    });

    const int64_t window = staged_depth();
    const Staged left = declare_staged(type_.rows.size, window, "staged_left");
    const Staged right = declare_staged(window, type_.cols.size, "staged_right");
    const Cover cover = tiles_.cover({.rows = {type_.rows.size}, .cols = {type_.cols.size}});
    const Division division{cover.rows, {.size = window, .run = kSharedRun}, cover.cols};
    const Value end = depth_.count == kNone
                          ? builder_.index(depth_.size)
                          : builder_.count(tiles_.scalar(depth_.count), depth_.size);

    builder_.loop("depth", builder_.index(0), end, window, [&](Value origin) {
      builder_.section(fmt::format("Stage {} of the depth.", window), [&] {
        stage(operands_[0], Direction::Cols, origin, window, left);
        stage(operands_[1], Direction::Rows, origin, window, right);
      });
      builder_.section("Multiply what is staged.", [&] {
        accumulate(sums.array, division, 2, elements_of(left), elements_of(right));
      });
    });

    if (tiles_.placement(id_).home == Home::Registers) {
      tiles_.storage(id_) = sums;
    } else {
      tiles_.keep(id_, "product", "Share the result.",
                  [&](const Element& at) { return tiles_.read(sums, type_, at); });
    }
  }

  Tiles& tiles_;
  Builder& builder_;
  ValueId id_;
  const std::vector<ValueId>& operands_;
  const tile::Type& type_;
  tile::Axis depth_;
  int64_t workspace_;  ///< In Reals.
};

}  // namespace

void lower_dot(Tiles& tiles, ValueId id, int64_t workspace_bytes) {
  Product(tiles, id, workspace_bytes).lower();
}

}  // namespace logos::lanes
