#include "codegen/lanes/prefetch.h"

#include <algorithm>
#include <set>

#include "codegen/lanes/product.h"

namespace logos::lanes {
namespace {

using tile::ValueId;

/// For all of a part's tasks together. More would be pushed out of the cache before it is read.
constexpr int64_t kPrefetchBytes = 24 << 20;

class Prefetcher {
 public:
  Prefetcher(Tiles& tiles, const std::function<Value(ValueId)>& compute)
      : tiles_(tiles), builder_(tiles.builder()), part_(tiles.part()), compute_(compute) {}

  void survey(const std::vector<ValueId>& block, Value runs) {
    for (const ValueId id : block) {
      const tile::Instruction& instruction = part_[id];
      if (const auto* loop = std::get_if<tile::Loop>(&instruction.op)) {
        if (!is_known(instruction.operands[0]) || !is_known(instruction.operands[1])) continue;
        const Value begin = tiles_.scalar(loop->index) = tiles_.scalar(instruction.operands[0]);
        if (varying_.contains(instruction.operands[0])) varying_.insert(loop->index);
        const Value end = tiles_.scalar(instruction.operands[1]);
        survey(loop->body, builder_.both(runs, builder_.less(begin, end)));
        continue;
      }
      const std::vector<ValueId> inputs = inputs_of(instruction);
      if (!std::ranges::all_of(inputs, [&](ValueId input) { return is_known(input); })) continue;
      if (instruction.is<tile::TaskIndex>() ||
          std::ranges::any_of(inputs, [&](ValueId input) { return varying_.contains(input); })) {
        varying_.insert(id);
      }
      if (instruction.is<tile::Load>()) {
        if (const int64_t bytes = row_bytes(instruction)) wanted_.push_back({id, bytes, runs});
      } else if (instruction.type.is_scalar) {
        tiles_.scalar(id) = compute_(id);
      }
    }
  }

  /// What all tasks read alike is left to the first.
  void fetch(Value task) {
    int64_t bytes = 1;
    for (const Wanted& each : wanted_) {
      if (varying_.contains(each.load)) bytes += each.row_bytes * part_[each.load].type.rows.size;
    }
    builder_.section("Ask the cache for what will be read.", [&] {
      for (const Wanted& each : wanted_) {
        const int64_t tasks = varying_.contains(each.load) ? kPrefetchBytes / bytes : 1;
        fetch(each, builder_.both(each.runs, builder_.less(task, builder_.index(tasks))));
      }
    });
  }

 private:
  struct Wanted {
    ValueId load;
    int64_t row_bytes;
    Value runs;
  };

  bool is_known(ValueId id) const { return tiles_.scalar(id) != kNone; }

  /// 0 unless each of the tile's rows is a stretch of whole vectors.
  int64_t row_bytes(const tile::Instruction& load) const {
    const Layout& layout = tiles_.layout_of(load.as<tile::Load>().buffer);
    const tile::Axis& cols = load.type.cols;
    if (load.type.is_scalar || cols.count != kNone) return 0;
    if (block_format(layout.dtype) != nullptr) {
      return cols.size == layout.cols ? layout.row_bytes() : 0;
    }
    const int64_t vector = kVectorBytes / size_of(layout.dtype);
    const bool is_aligned = cols.size % vector == 0 && layout.row_stride % vector == 0 &&
                            builder_.is_multiple(tiles_.scalar(load.operands[1]), vector);
    return is_aligned ? cols.size * size_of(layout.dtype) : 0;
  }

  void fetch(const Wanted& wanted, Value is_asked) {
    const tile::Instruction& load = part_[wanted.load];
    const int buffer = load.as<tile::Load>().buffer;
    Spread rows = tiles_.spread(load.type.rows);
    rows.threads = tiles_.threads();
    for_each(builder_, rows, Unroll::Partly, [&](const Coordinate& row) {
      const Element start{row.index, {builder_.index(0)}};
      const Value offset =
          builder_.program().arrays[buffer].has_blocks()
              ? builder_.times(tiles_.in_buffer(load, buffer, start).row.base, wanted.row_bytes)
              : tiles_.address(load, buffer, start).base;
      builder_.when(builder_.both(is_asked, row.exists), [&] {
        builder_.perform({Prefetch{buffer}, {offset, builder_.index(wanted.row_bytes)}});
      });
    });
  }

  Tiles& tiles_;
  Builder& builder_;
  const tile::Part& part_;
  const std::function<Value(ValueId)>& compute_;
  std::set<ValueId> varying_;  ///< From task to task.
  std::vector<Wanted> wanted_;
};

}  // namespace

void prefetch_loads(Tiles& tiles, Value task, const std::function<Value(ValueId)>& compute) {
  const int64_t rows = product_rows(tiles.part());
  if (rows == 0 || rows > kMostStreamedRows) return;
  Prefetcher prefetcher(tiles, compute);
  prefetcher.survey(tiles.part().body, tiles.builder().constant(Type::Bool, 1));
  prefetcher.fetch(task);
}

}  // namespace logos::lanes
