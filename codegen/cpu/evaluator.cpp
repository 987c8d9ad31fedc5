#include "codegen/cpu/evaluator.h"

#include <algorithm>
#include <numeric>

#include "codegen/cpu/holding.h"

namespace logos::cpu {

using llvm::Value;
using tile::Direction;
using tile::Element;
using tile::Instruction;
using tile::ValueId;

Evaluator::Evaluator(VectorBuilder& builder, const tile::Kernel& kernel, const tile::Part& part,
                     const Frame& frame)
    : builder_(builder),
      kernel_(kernel),
      part_(part),
      frame_(frame),
      lanes_(builder.processor().lanes),
      held_(held_tiles(kernel, part, builder.processor())),
      scalars_(part.values.size()),
      places_(part.values.size()) {}

void Evaluator::find_filters(const std::vector<ValueId>& block) {
  slides_.merge(slides_in(kernel_, part_, block, lanes_));
  taps_.merge(taps_in(part_, block));
}

void Evaluator::read_if_one_item(ValueId id) {
  const tile::Type& type = part_[id].type;
  if (type.rows != tile::Axis{} || type.cols != tile::Axis{} || places_[id].base == nullptr) return;
  splats_[id] = evaluate(id, {builder_.index(0), builder_.index(0), Direction::Cols, lanes_});
}

BlockPlace Evaluator::in_blocks(int buffer, const Instruction& access) {
  return {frame_.buffers[buffer], &kernel_.buffers[buffer].layout, scalars_[access.operands[0]],
          scalars_[access.operands[1]]};
}

BlockPlace Evaluator::in_blocks(const Instruction& load) {
  return in_blocks(load.as<tile::Load>().buffer, load);
}

/// How many elements into a buffer of panels a column starts.
Value* Evaluator::start_in_panels(const Layout& layout, Value* col) {
  Value* width = builder_.index(layout.panel_width);
  Value* lane = builder_.CreateURem(col, width);
  Value* panel = builder_.times(builder_.CreateSub(col, lane), layout.rows);
  if (layout.dtype != DType::BF16) return builder_.CreateAdd(panel, lane);
  Value* twice = builder_.times(lane, 2);
  return builder_.CreateAdd(panel, builder_.CreateAdd(builder_.CreateURem(twice, width),
                                                      builder_.CreateUDiv(twice, width)));
}

Place Evaluator::in_buffer(int buffer, const Instruction& access) {
  const Layout& layout = kernel_.buffers[buffer].layout;
  Place place{frame_.buffers[buffer], layout.dtype, layout.row_stride};
  Value* col = scalars_[access.operands[1]];
  if (layout.panel_width != 0) {
    place.is_padded = true;
    place.panel_stride = layout.rows * layout.panel_width;
    col = start_in_panels(layout, col);
  }
  place.base = builder_.address(place, scalars_[access.operands[0]], col);
  return place;
}

Place Evaluator::gathered_from(const Instruction& gather) {
  const auto& [buffer, strides] = gather.as<tile::Gather>();
  Place place{frame_.buffers[buffer], kernel_.buffers[buffer].layout.dtype};
  const ValueId offset = gather.operands[0];
  if (part_[offset].type.is_scalar)
    place.base = builder_.address(place, builder_.index(0), scalars_[offset]);
  place.row_stride = strides.down;
  place.col_stride = strides.across;
  return place;
}

void Evaluator::begin_row(ValueId root, Value* row) {
  std::set<ValueId> seen;
  for (std::vector pending{root}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    const Instruction& instruction = part_[id];
    if (instruction.type.is_scalar || !seen.insert(id).second) continue;
    if (places_[id].base == nullptr &&
        instruction.is<tile::Apply, tile::Broadcast, tile::Gather>()) {
      pending.insert(pending.end(), instruction.operands.begin(), instruction.operands.end());
    } else if (places_[id].base != nullptr && instruction.type.cols.size == 1 &&
               instruction.type.element != Element::Int) {
      evaluated_.clear();
      for_row_[{id, row}] = stored_at(id, {row, builder_.index(0), Direction::Cols, lanes_});
    }
  }
}

Value* Evaluator::evaluate(ValueId id, const Cursor& at) {
  evaluated_.clear();
  stretches_.clear();
  first_masks_.clear();
  return vector_at(id, at);
}

Value* Evaluator::vector_at(ValueId id, const Cursor& at) {
  Value* vector = stored_at(id, at);
  if (part_[id].type.element != Element::Bool || places_[id].base == nullptr) return vector;
  return builder_.CreateIsNeg(
      builder_.CreateBitCast(vector, vector->getType()->getWithNewType(builder_.getInt32Ty())));
}

/// The same, but Bools that are held stay as they are in memory.
Value* Evaluator::stored_at(ValueId id, Cursor at) {
  const tile::Type& type = part_[id].type;
  if (type.is_scalar) return builder_.CreateVectorSplat(at.width, scalars_[id]);
  if (at.width == lanes_ && splats_.contains(id)) return splats_.at(id);
  if (at.width == lanes_ && at.along == Direction::Cols && for_row_.contains({id, at.row}))
    return for_row_.at({id, at.row});
  if (type.rows.size == 1) at.row = builder_.index(0);
  if (type.cols.size == 1) at.col = builder_.index(0);
  if (at.width > 1 && (at.along == Direction::Rows ? type.rows : type.cols).size == 1) {
    return builder_.CreateShuffleVector(stored_at(id, {at.row, at.col, at.along, 1}),
                                        std::vector<int>(at.width, 0));
  }
  const bool may_slide = at.along == Direction::Cols && at.width == lanes_ && !held_[id];
  if (may_slide && slides_.contains(id)) return slid(id, at);
  Value*& known = evaluated_[{id, at}];
  if (known != nullptr) return known;
  if (places_[id].base == nullptr) return known = compute(part_[id], at);
  if (!places_[id].is_padded && is_large_tile_of_product(type)) {
    builder_.prefetch(builder_.address(places_[id], builder_.plus(at.row, kTileRowsAhead), at.col),
                      VectorBuilder::CacheLevel::Second);
  }
  return known = builder_.read(places_[id], at);
}

bool Evaluator::is_large_tile_of_product(const tile::Type& type) const {
  return part_.skeleton == Skeleton::Contract && std::min(type.rows.size, type.cols.size) > 128;
}

/// A filter's product is added as a Dot's are, with one rounding.
bool Evaluator::is_tap(ValueId id) const { return taps_.contains(id) && !held_[id]; }

Value* Evaluator::slid(ValueId id, const Cursor& at) {
  const Slide& slide = slides_.at(id);
  Values& stretch = stretches_[{slide.first, at}];
  if (stretch.empty()) {
    // A filter goes over its tile many times, and meanwhile the next can be fetched.
    const int64_t rows = part_[id].type.rows.size;
    builder_.prefetch(builder_.address(places_[id], builder_.plus(at.row, 2 * rows), at.col),
                      VectorBuilder::CacheLevel::Second);
    Cursor part = at;
    part.col = builder_.plus(at.col, -slide.offset);
    if (at.count != nullptr) part.count = builder_.plus(at.count, slide.span);
    stretch.push_back(builder_.read(places_[id], part));
    part.col = builder_.plus(part.col, lanes_);
    part.count =
        at.count != nullptr ? builder_.plus(part.count, -lanes_) : builder_.index(slide.span);
    stretch.push_back(builder_.read(places_[id], part));
  }
  std::vector<int> lanes(lanes_);
  std::iota(lanes.begin(), lanes.end(), slide.offset);
  return builder_.CreateShuffleVector(stretch[0], stretch[1], lanes);
}

/// Of a window's masked loads, those with one mask are in different rows of the image.
bool Evaluator::is_first_of_its_row(const Instruction& gather) {
  const ValueId mask = gather.operands.back();
  return first_masks_.try_emplace(gather.as<tile::Gather>().buffer, mask).first->second == mask;
}

Value* Evaluator::compute(const Instruction& instruction, Cursor at) {
  if (instruction.is<tile::Load>()) return read_blocks(builder_, in_blocks(instruction), at);
  if (instruction.is<tile::Gather>()) {
    const ValueId offset = instruction.operands[0];
    const tile::Type& type = part_[offset].type;
    const bool lanes_differ = (at.along == Direction::Rows ? type.rows : type.cols).size > 1;
    Value* offsets = lanes_differ ? vector_at(offset, at) : nullptr;
    Place place = gathered_from(instruction);
    if (!type.is_scalar && !lanes_differ) {
      Value* shared = vector_at(offset, {at.row, at.col, at.along, 1});
      place.base = builder_.address({place.base, place.dtype}, builder_.index(0),
                                    builder_.CreateExtractElement(shared, builder_.index(0)));
    }
    if (instruction.operands.size() > 1) at.mask = vector_at(instruction.operands[1], at);
    if (at.mask != nullptr && offsets == nullptr && at.along == Direction::Cols &&
        is_first_of_its_row(instruction)) {
      // The processor learns no stream from masked loads.
      constexpr int64_t kBytesAhead = 2048;
      for (int64_t line = 0; line < std::clamp<int64_t>(place.col_stride, 0, 2); ++line) {
        builder_.prefetch(builder_.CreatePtrAdd(builder_.address(place, at.row, at.col),
                                                builder_.index(kBytesAhead + line * kCacheLine)));
      }
    }
    return offsets != nullptr ? builder_.gather(place, at, offsets) : builder_.read(place, at);
  }
  if (const auto* apply = std::get_if<tile::Apply>(&instruction.op)) {
    if (apply->primitive == tile::Primitive::Add && is_tap(instruction.operands[1])) {
      const std::vector<ValueId>& factors = part_[instruction.operands[1]].operands;
      const Values terms{vector_at(factors[0], at), vector_at(factors[1], at),
                         vector_at(instruction.operands[0], at)};
      return builder_.multiply_add(terms[0], terms[1], terms[2]);
    }
    Values operands;
    for (const ValueId operand : instruction.operands) operands.push_back(vector_at(operand, at));
    return builder_.apply(apply->primitive, operands);
  }
  if (const auto* iota = std::get_if<tile::Iota>(&instruction.op)) {
    Value* start = builder_.CreateTrunc(iota->direction == Direction::Rows ? at.row : at.col,
                                        builder_.getInt32Ty());
    Value* numbers = builder_.CreateAdd(builder_.CreateVectorSplat(at.width, start),
                                        builder_.lane_numbers(at.width));
    if (instruction.type.element == Element::Real)
      return builder_.apply(tile::Primitive::ToReal, {numbers});
    return builder_.CreateZExt(numbers, numbers->getType()->getWithNewType(builder_.getInt64Ty()));
  }
  if (const auto* slice = std::get_if<tile::Slice>(&instruction.op)) {
    Value*& start = slice->direction == Direction::Rows ? at.row : at.col;
    start = builder_.plus(start, slice->offset);
  } else if (instruction.is<tile::Transpose>()) {
    std::swap(at.row, at.col);
    at.along = at.along == Direction::Rows ? Direction::Cols : Direction::Rows;
  }
  return vector_at(instruction.operands[0], at);
}

}  // namespace logos::cpu
