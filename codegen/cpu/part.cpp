#include "codegen/cpu/part.h"

#include <algorithm>
#include <map>
#include <set>

#include "codegen/cpu/block_dot.h"
#include "codegen/cpu/holding.h"
#include "codegen/cpu/panel_dot.h"
#include "codegen/cpu/reducing.h"

namespace logos::cpu {
namespace {

using llvm::Value;
using tile::Direction;
using tile::Element;
using tile::Instruction;
using tile::ValueId;

/// Rows that are a multiple of this many bytes apart would fight over a few of the cache's sets.
constexpr int64_t kConflictingStride = 256;

/// The vectors that a sum takes one after another.
constexpr int64_t kSumRun = 8;

/// The vectors of a row that are computed side by side, if each takes this many steps.
constexpr int kChains = 4;
constexpr size_t kLongChain = 24;

/// Writes a part's loops, and the tiles that are held in scratch memory.
class PartEmitter : Evaluator {
 public:
  using Evaluator::Evaluator;

  /// Gives the scratch bytes used.
  int64_t run() && {
    // The products take turns with the start of the scratch.
    if (std::ranges::any_of(part_.values, &Instruction::is<tile::Dot>))
      scratch_bytes_ = slab_bytes(builder_.processor());
    emit_block(part_.body);
    return scratch_bytes_;
  }

 private:
  void emit_block(const std::vector<ValueId>& block) {
    find_filters(block);
    for (const ValueId& id : block) {
      const Instruction& instruction = part_[id];
      rest_of_block_ = {&id + 1, block.data() + block.size()};
      if (instruction.is<tile::Loop>()) {
        emit_loop(instruction);
      } else if (instruction.is<tile::Store>()) {
        emit_store(instruction);
      } else if (instruction.type.is_scalar) {
        scalars_[id] = emit_scalar(instruction);
      } else {
        emit_tile(id);
      }
    }
  }

  Value* emit_scalar(const Instruction& instruction) {
    if (const auto* constant = std::get_if<tile::Constant>(&instruction.op)) {
      if (instruction.type.element == Element::Int) return builder_.index(constant->integer);
      return llvm::ConstantFP::get(builder_.getFloatTy(), constant->real);
    }
    if (instruction.is<tile::Argument>())
      return frame_.arguments[instruction.as<tile::Argument>().index];
    if (instruction.is<tile::TaskIndex>()) {
      return instruction.as<tile::TaskIndex>().direction == Direction::Rows ? frame_.grid_row
                                                                            : frame_.grid_col;
    }
    if (instruction.is<tile::Load>()) {
      const Place place = in_buffer(instruction.as<tile::Load>().buffer, instruction);
      return builder_.CreateSExt(builder_.load(builder_.stored_type(place.dtype), place.base),
                                 builder_.getInt64Ty());
    }
    if (instruction.is<tile::Extract>()) {
      Value* zero = builder_.index(0);
      return builder_.CreateExtractElement(
          evaluate(instruction.operands[0], {zero, zero, Direction::Cols, 1}), zero);
    }
    Values operands;
    for (const ValueId operand : instruction.operands) operands.push_back(scalars_[operand]);
    return builder_.apply(instruction.as<tile::Apply>().primitive, operands);
  }

  void emit_tile(ValueId id) {
    const Instruction& instruction = part_[id];
    if (block_layout_of(kernel_, instruction) != nullptr || instruction.is<tile::Concat>()) {
      emit_records(id);
    } else if (instruction.is<tile::Load>()) {
      places_[id] = in_buffer(instruction.as<tile::Load>().buffer, instruction);
    } else if (is_strided_load(part_, instruction)) {
      places_[id] = gathered_from(instruction);
    }
    if (!held_[id]) return read_if_one_item(id);
    const int64_t spare =
        instruction.is<tile::Dot>() ? spare_rows(builder_.processor())
        : instruction.is<tile::Transpose>() && is_turned_in_squares(instruction.type) ? lanes_
                                                                                      : 0;
    const auto shared = homes_.find(id);
    const Place home = shared != homes_.end() ? shared->second : allocate(instruction.type, spare);
    if (instruction.is<tile::Dot>()) {
      emit_dot(instruction, home);
    } else if (instruction.is<tile::Reduce>()) {
      emit_reduce(instruction, home);
    } else if (instruction.is<tile::Concat>()) {
      emit_concat(instruction, home);
    } else if (instruction.is<tile::Transpose>() && is_turned_in_squares(instruction.type)) {
      emit_transpose(instruction, home);
    } else {
      fill(home, id);
    }
    places_[id] = home;
  }

  /// How many rows ahead a store should prefetch. The next task of a scan or a transpose writes the
  /// following rows, which will not be in cache: the weights have evicted a scan's state, and a
  /// transposed tile's rows are too short for the hardware prefetcher.
  int64_t prefetch_lead(const Instruction& store) const {
    const Instruction& value = part_[store.operands[2]];
    const tile::Type& type = value.type;
    const Layout& layout = kernel_.buffers[store.as<tile::Store>().buffer].layout;
    if (is_large_tile_of_product(type)) return kTileRowsAhead;
    const bool is_state =
        part_.skeleton == Skeleton::Scan && type.rows.size > 1 && type.cols.size == layout.cols;
    return is_state || (value.is<tile::Transpose>() && is_turned_in_squares(type)) ? type.rows.size
                                                                                   : 0;
  }

  void emit_store(const Instruction& store) {
    const int buffer = store.as<tile::Store>().buffer;
    const ValueId id = store.operands[2];
    if (block_format(kernel_.buffers[buffer].layout.dtype) == nullptr) {
      Place place = in_buffer(buffer, store);
      if (const std::optional<tile::Strides>& strides = store.as<tile::Store>().strides) {
        place.row_stride = strides->down;
        place.col_stride = strides->across;
      }
      return fill(place, id, prefetch_lead(store));
    }
    builder_.for_each(builder_.index(0), count_of(part_[id].type.rows), 1, [&](Value* row) {
      builder_.for_each(builder_.index(0), count_of(part_[id].type.cols), kRun, [&](Value* col) {
        Values vectors;
        for (int lane = 0; lane < kRun; lane += lanes_) {
          vectors.push_back(evaluate(id, {row, builder_.plus(col, lane), Direction::Cols, lanes_}));
        }
        write_block(builder_, in_blocks(buffer, store), row, col, vectors);
      });
    });
  }

  /// Writes a Q8_0 left operand's records where it is loaded, so that all the column tiles share
  /// them.
  void emit_records(ValueId left) {
    const tile::Type& type = part_[left].type;
    for (const Instruction& dot : part_.values) {
      if (!dot.is<tile::Dot>() || dot.operands[0] != left || !multiplies_bytes(kernel_, part_, dot))
        continue;
      const BlockFormat* weights =
          block_format(block_layout_of(kernel_, part_[dot.operands[1]])->dtype);
      Value*& records = records_[{left, weights}];
      if (records != nullptr) continue;
      records = take_scratch(record_bytes(type.rows.size, type.cols.size));
      const std::vector<ValueId> loads =
          part_[left].is<tile::Concat>() ? part_[left].operands : std::vector{left};
      for (int64_t row = 0; const ValueId load : loads) {
        write_records(builder_, in_blocks(part_[load]), extent(part_[load].type.rows),
                      type.cols.size, *weights, {records, type.rows.size, row++});
      }
    }
  }

  void emit_block_dot(const Instruction& dot, const Place& home) {
    const BlockPlace right = in_blocks(part_[dot.operands[1]]);
    multiply_blocks(builder_, {.left = places_[dot.operands[0]],
                               .records = records_[{dot.operands[0], &right.format()}],
                               .right = right,
                               .result = home,
                               .rows = extent(dot.type.rows),
                               .depth = right.layout->rows,
                               .cols = extent(dot.type.cols)});
  }

  void emit_loop(const Instruction& instruction) {
    const auto& loop = instruction.as<tile::Loop>();
    for (size_t which = 0; which < loop.carried.size(); ++which) {
      const ValueId id = loop.carried[which];
      const bool is_in_place = updates_in_place(part_, held_, loop, which);
      const bool holds_product = is_in_place && part_[loop.next[which]].is<tile::Dot>();
      places_[id] = allocate(part_[id].type, holds_product ? spare_rows(builder_.processor()) : 0);
      if (is_in_place) homes_[loop.next[which]] = places_[id];
      fill(places_[id], instruction.operands[which + 2]);
    }
    builder_.for_each(scalars_[instruction.operands[0]], scalars_[instruction.operands[1]],
                      loop.step, [&](Value* index) {
                        scalars_[loop.index] = index;
                        emit_block(loop.body);
                        for (size_t which = 0; which < loop.carried.size(); ++which)
                          fill(places_[loop.carried[which]], loop.next[which]);
                      });
  }

  void emit_dot(const Instruction& dot, const Place& home) {
    if (has_block_weights(kernel_, part_, dot)) return emit_block_dot(dot, home);
    const bool across_lanes = sums_across_lanes(part_, dot);
    const bool turns = turns_by_slabs(kernel_, part_, dot, builder_.processor());
    const ValueId right =
        across_lanes || turns ? part_[dot.operands[1]].operands[0] : dot.operands[1];
    const Place& place = places_[right];
    Product product{.left = places_[dot.operands[0]],
                    .right = turns ? Place{place.base, place.dtype, 1, place.row_stride} : place,
                    .result = home,
                    .rows = extent(dot.type.rows),
                    .depth = extent(part_[dot.operands[0]].type.cols),
                    .cols = extent(dot.type.cols),
                    .accumulates = dot.operands.size() > 2,
                    .upcoming = upcoming_after(right),
                    .companions = companions_of(dot)};
    if (product.left.base == nullptr) {
      const Instruction& gather = part_[dot.operands[0]];
      product.left = {frame_.buffers[gather.as<tile::Gather>().buffer]};
      product.row_offsets = places_[part_[gather.operands[0]].operands[0]].base;
      product.term_offsets = places_[part_[gather.operands[0]].operands[1]].base;
    }
    if (product.accumulates) fill(home, dot.operands[2]);
    if (across_lanes) return multiply_across_lanes(builder_, product);
    if (!suits_panels(builder_.processor(), product))
      return multiply_by_broadcast(builder_, product);
    multiply_by_panels(builder_, product, frame_.scratch);
  }

  /// The loads and stores of the Dot's shape that follow it, up to the next Dot, and whose
  /// addresses are already known. The Dot prefetches them.
  std::vector<Place> companions_of(const Instruction& dot) {
    std::vector<Place> places;
    for (const ValueId id : rest_of_block_) {
      const Instruction& access = part_[id];
      if (access.is<tile::Dot>()) break;
      const auto* store = std::get_if<tile::Store>(&access.op);
      if (store != nullptr ? store->strides.has_value() : !access.is<tile::Load>()) continue;
      const int buffer = store != nullptr ? store->buffer : access.as<tile::Load>().buffer;
      const tile::Type& type = store != nullptr ? part_[access.operands[2]].type : access.type;
      if (type.rows == dot.type.rows && type.cols == dot.type.cols &&
          block_format(kernel_.buffers[buffer].layout.dtype) == nullptr &&
          scalars_[access.operands[0]] != nullptr && scalars_[access.operands[1]] != nullptr) {
        places.push_back(in_buffer(buffer, access));
      }
    }
    return places;
  }

  /// If tiles side by side cover whole rows of a buffer, this tile's share of the following rows,
  /// for prefetching. Otherwise null.
  Value* upcoming_after(ValueId id) {
    const Instruction& load = part_[id];
    if (!load.is<tile::Load>() || held_[id] || !takes_whole_rows(kernel_, part_, load))
      return nullptr;
    const int buffer = load.as<tile::Load>().buffer;
    const Layout& layout = kernel_.buffers[buffer].layout;
    const int64_t rows = load.type.rows.size;
    return builder_.address({frame_.buffers[buffer], layout.dtype, layout.row_stride},
                            builder_.plus(scalars_[load.operands[0]], rows),
                            builder_.times(scalars_[load.operands[1]], rows));
  }

  void emit_reduce(const Instruction& reduce, const Place& home) {
    const tile::Primitive primitive = reduce.as<tile::Reduce>().primitive;
    const ValueId source = reduce.operands[0];
    const tile::Axis& cols = part_[source].type.cols;
    builder_.for_each(builder_.index(0), count_of(reduce.type.rows), 1, [&](Value* row) {
      const bool is_long_sum = primitive == tile::Primitive::Add &&
                               reduce.type.element == Element::Real && cols.size > kSumRun * lanes_;
      Value* total = is_long_sum ? sum_in_runs(source, row)
                                 : combine_lanes(builder_, primitive,
                                                 reduce_run(primitive, source, row,
                                                            builder_.index(0), count_of(cols)));
      builder_.write(home, {row, builder_.index(0), Direction::Cols, 1}, total);
    });
  }

  /// For each lane, its share of `count` elements of a row, from `first`.
  Value* reduce_run(tile::Primitive primitive, ValueId source, Value* row, Value* first,
                    Value* count) {
    return builder_.for_vectors(
        count, lanes_, {identity(builder_, primitive, part_[source].type.element)},
        [&](Value* col, Value* lanes, const Values& before) {
          const Cursor at{row, builder_.CreateAdd(first, col), Direction::Cols, lanes_, lanes};
          Value* next = builder_.apply(primitive, {evaluate(source, at), before[0]});
          return Values{builder_.blend(lanes, next, before[0])};
        })[0];
  }

  /// Short runs are summed in float32 and the runs in float64, so the error does not grow with the
  /// row. The runs also overlap in the processor, which one chain of additions cannot.
  Value* sum_in_runs(ValueId source, Value* row) {
    const tile::Axis& cols = part_[source].type.cols;
    const int64_t run = kSumRun * lanes_;
    const bool is_even = cols.count == kNone && cols.size % run == 0;
    llvm::Type* doubles = builder_.real_vector(lanes_)->getWithNewType(builder_.getDoubleTy());
    Value* total = builder_.loop(
        builder_.index(0), count_of(cols), run, {llvm::Constant::getNullValue(doubles)},
        [&](Value* first, const Values& before) {
          Value* count = builder_.index(run);
          if (!is_even) count = builder_.least(builder_.CreateSub(count_of(cols), first), count);
          Value* sum = reduce_run(tile::Primitive::Add, source, row, first, count);
          return Values{builder_.CreateFAdd(before[0], builder_.CreateFPExt(sum, doubles))};
        })[0];
    return builder_.CreateFPTrunc(combine_lanes(builder_, tile::Primitive::Add, total),
                                  builder_.real_vector(1));
  }

  void emit_concat(const Instruction& concat, Place home) {
    const bool is_down = concat.as<tile::Concat>().direction == Direction::Rows;
    home.is_padded = false;
    for (const ValueId id : concat.operands) {
      fill(home, id);
      const tile::Type& type = part_[id].type;
      home.base = builder_.address(home, builder_.index(is_down ? type.rows.size : 0),
                                   builder_.index(is_down ? 0 : type.cols.size));
    }
  }

  /// A square of vectors at a time. Past the source's last row, that row is read again.
  void emit_transpose(const Instruction& transpose, const Place& home) {
    Value* sources = count_of(transpose.type.cols);
    // The next task reads on along these rows, which are too many for the processor to follow.
    const Place& from = places_[transpose.operands[0]];
    const bool streams = part_.skeleton == Skeleton::Row && from.base != nullptr && !from.is_padded;
    const int64_t lead = 2 * transpose.type.rows.size;
    builder_.for_each(builder_.index(0), sources, lanes_, [&](Value* col) {
      const bool is_even =
          transpose.type.cols.count == kNone && transpose.type.cols.size % lanes_ == 0;
      const auto turn_square = [&](Value* row, Value* count, const Values& /*carried*/) {
        Values square;
        for (int lane = 0; lane < lanes_; ++lane) {
          Value* source = builder_.plus(col, lane);
          if (!is_even) source = builder_.least(source, builder_.plus(sources, -1));
          if (streams) {
            builder_.prefetch(builder_.address(from, source, builder_.plus(row, lead)),
                              VectorBuilder::CacheLevel::Second);
          }
          square.push_back(
              evaluate(transpose.operands[0], {source, row, Direction::Cols, lanes_, count}));
        }
        square = builder_.transposed(square);
        for (int lane = 0; lane < lanes_; ++lane) {
          builder_.write(home, {builder_.plus(row, lane), col, Direction::Cols, lanes_},
                         square[lane]);
        }
        return Values{};
      };
      builder_.for_vectors(count_of(transpose.type.rows), lanes_, {}, turn_square);
    });
  }

  Value* count_of(const tile::Axis& axis) {
    return axis.count == kNone ? builder_.index(axis.size) : scalars_[axis.count];
  }

  Extent extent(const tile::Axis& axis) { return {axis.size, count_of(axis)}; }

  Value* take_scratch(int64_t bytes) {
    Value* start = builder_.CreatePtrAdd(frame_.scratch, builder_.index(scratch_bytes_));
    scratch_bytes_ += round_up(bytes, kCacheLine);
    return start;
  }

  /// A column is kept dense, so that it can be worked on a vector at a time.
  Place allocate(const tile::Type& type, int64_t spare_rows) {
    const DType dtype = type.element == Element::Int ? DType::I64 : DType::F32;
    const int64_t panel = builder_.processor().panel_width();
    int64_t stride = type.cols.size == 1 && spare_rows == 0 ? 1 : round_up(type.cols.size, panel);
    if (stride * size_of(dtype) % kConflictingStride == 0) stride += panel;
    const int64_t rows = type.rows.size + spare_rows;
    Value* base = take_scratch((rows * stride + panel) * size_of(dtype));
    return {.base = base, .dtype = dtype, .row_stride = stride, .is_padded = true};
  }

  /// Computes all of a tile into a place, and prefetches the place's rows that are `lead` further
  /// on.
  void fill(const Place& place, ValueId id, int64_t lead = 0) {
    if (place.base == places_[id].base && place.is_padded) return;
    const tile::Type& type = part_[id].type;
    Value* zero = builder_.index(0);
    const bool may_overlap = !place.is_padded && may_repeat_items();
    const auto fill_line = [&](Cursor at, const tile::Axis& axis) {
      at.width = axis.size == 1 ? 1 : lanes_;
      const bool is_interleaved = at.along == Direction::Cols && lead == 0 &&
                                  type.element != Element::Bool &&
                                  axis.size >= int64_t{kChains} * lanes_ && is_long_chain(id);
      Value* done = is_interleaved ? fill_interleaved(place, id, at.row, count_of(axis)) : zero;
      builder_.for_vectors(
          is_interleaved ? builder_.CreateSub(count_of(axis), done) : count_of(axis), at.width, {},
          [&](Value* start, Value* count, const Values&) {
            if (is_interleaved) start = builder_.CreateAdd(start, done);
            // A masked store is slow, so the last vector overlaps the one before.
            if (count != nullptr && may_overlap && axis.count == kNone && axis.size > lanes_) {
              start = builder_.index(axis.size - lanes_);
              count = nullptr;
            }
            (at.along == Direction::Rows ? at.row : at.col) = start;
            at.count = count;
            if (lead != 0) {
              builder_.prefetch(builder_.address(place, builder_.plus(at.row, lead), at.col));
            }
            Value* vector = evaluate(id, at);
            builder_.write(place, at, type.element == Element::Bool ? as_signs(vector) : vector);
            return Values{};
          });
    };
    if (type.cols.size == 1 && (place.row_stride == 1 || type.rows.size >= lanes_))
      return fill_line({zero, zero, Direction::Rows, 1}, type.rows);
    builder_.for_each(zero, count_of(type.rows), 1, [&](Value* row) {
      if (type.cols.size > lanes_) begin_row(id, row);
      fill_line({row, zero, Direction::Cols, 1}, type.cols);
      end_row();
    });
  }

  /// Whether a vector may start at any column, and be computed again after it has been stored.
  bool may_repeat_items() const {
    return std::ranges::none_of(part_.values, [&](const Instruction& each) {
      if (!each.is<tile::Load>()) return false;
      const tile::BufferParameter& buffer = kernel_.buffers[each.as<tile::Load>().buffer];
      return buffer.written || block_format(buffer.layout.dtype) != nullptr ||
             (buffer.layout.panel_width != 0 && buffer.layout.dtype == DType::BF16);
    });
  }

  /// Bools are kept as wide as Reals, since narrower ones would be widened for each use.
  Value* as_signs(Value* flags) {
    llvm::Type* type = flags->getType();
    return builder_.CreateBitCast(
        builder_.CreateSExt(flags, type->getWithNewType(builder_.getInt32Ty())),
        type->getWithNewType(builder_.getFloatTy()));
  }

  /// Whether computing the tile from those in memory takes a function such as exp.
  bool is_long_chain(ValueId id) const {
    using enum tile::Primitive;
    std::set<ValueId> seen;
    for (std::vector<ValueId> waiting{id}; !waiting.empty();) {
      const ValueId next = waiting.back();
      waiting.pop_back();
      const auto* apply = std::get_if<tile::Apply>(&part_[next].op);
      if (apply == nullptr || part_[next].type.cols.size == 1 || places_[next].base != nullptr ||
          !seen.insert(next).second)
        continue;
      if (apply->primitive == Exp || apply->primitive == Ln || seen.size() > kLongChain)
        return true;
      std::ranges::copy(part_[next].operands, std::back_inserter(waiting));
    }
    return false;
  }

  /// As much of a row as `kChains` vectors at a time can cover. Gives how many columns that is.
  Value* fill_interleaved(const Place& place, ValueId id, Value* row, Value* cols) {
    Value* whole = builder_.CreateAnd(cols, builder_.index(-int64_t{kChains} * lanes_));
    builder_.for_each(builder_.index(0), whole, int64_t{kChains} * lanes_, [&](Value* first) {
      const auto at = [&](int64_t chain) {
        return Cursor{row, builder_.plus(first, chain * lanes_), Direction::Cols, lanes_};
      };
      const Values vectors =
          builder_.interleaved(kChains, [&](int chain) { return evaluate(id, at(chain)); });
      for (int chain = 0; chain < kChains; ++chain)
        builder_.write(place, at(chain), vectors[chain]);
    });
    return whole;
  }

  std::span<const ValueId> rest_of_block_;  ///< After the instruction that is being emitted.
  std::map<ValueId, Place> homes_;          ///< Of the tiles that overwrite what a loop carries.
  std::map<std::pair<ValueId, const BlockFormat*>, Value*> records_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

int64_t emit_part(VectorBuilder& builder, const tile::Kernel& kernel, const tile::Part& part,
                  const Frame& frame) {
  return PartEmitter(builder, kernel, part, frame).run();
}

}  // namespace logos::cpu
