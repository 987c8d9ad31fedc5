#include "codegen/cpu/blocks.h"

namespace logos::cpu {
namespace {

using llvm::Value;

/// Decodes one element at a time. Products have inner loops of their own, so this serves only the
/// odd use, such as a few rows of an embedding table.
class ElementDecoder {
 public:
  ElementDecoder(VectorBuilder& builder, const BlockPlace& place)
      : ir_(builder), place_(place), format_(place.format()) {}

  Value* decode(Value* row, Value* col) {
    const Fields at = place_.layout->panel_width == 0 ? in_planes(row, col) : in_panels(row, col);
    Value* quant =
        format_.low_bits == 8 ? signed_byte(at.low) : bits(at.low, at.low_shift, format_.low_bits);
    if (format_.high_bits != 0) {
      quant =
          ir_.CreateOr(quant, ir_.CreateShl(bits(at.high, at.high_shift, format_.high_bits), 4));
    }
    Value* value = ir_.CreateFMul(half(at.scale), real(ir_.plus(quant, -format_.zero)));
    if (format_.group != 0) value = ir_.CreateFMul(value, real(signed_byte(at.group_scale)));
    if (!format_.has_minima) return value;
    return ir_.CreateFSub(value,
                          ir_.CreateFMul(half(at.minimum), real(signed_byte(at.group_minimum))));
  }

 private:
  /// Bytes into the buffer, and bits into those bytes.
  struct Fields {
    Value* low;
    Value* low_shift;
    Value* high;
    Value* high_shift;
    Value* scale;
    Value* minimum;
    Value* group_scale;
    Value* group_minimum;
  };

  Value* over(Value* a, int64_t b) { return ir_.CreateUDiv(a, ir_.index(b)); }
  Value* modulo(Value* a, int64_t b) { return ir_.CreateURem(a, ir_.index(b)); }
  Value* at(Value* start, int64_t offset, Value* index, int64_t stride) {
    return ir_.CreateAdd(ir_.plus(start, offset), ir_.times(index, stride));
  }

  Fields in_planes(Value* row, Value* col) {
    const Planes planes = planes_of(format_, place_.layout->cols);
    Value* start = ir_.times(row, planes.row_bytes);
    Value* low_bit = ir_.times(col, format_.low_bits);
    Value* high_bit = ir_.times(col, format_.high_bits);
    Value* block = over(col, format_.size);
    Value* group = over(col, std::max(format_.group, 1));
    return {.low = at(start, 0, over(low_bit, 8), 1),
            .low_shift = modulo(low_bit, 8),
            .high = at(start, planes.high, over(high_bit, 8), 1),
            .high_shift = modulo(high_bit, 8),
            .scale = at(start, planes.scales, block, 2),
            .minimum = at(start, planes.minima, block, 2),
            .group_scale = at(start, planes.group_scales, group, 1),
            .group_minimum = at(start, planes.group_minima, group, 1)};
  }

  Fields in_panels(Value* term, Value* col) {
    const int64_t width = place_.layout->panel_width;
    const PanelBlock fields = panel_block_of(format_, width);
    Value* lane = modulo(col, width);
    Value* within = modulo(term, format_.size);
    Value* block = ir_.times(
        at(over(term, format_.size), 0, over(col, width), place_.layout->rows / format_.size),
        fields.bytes);
    Value* run = at(block, fields.quants, over(within, kRun), fields.run_bytes);
    Value* byte = at(ir_.CreateAdd(run, modulo(term, 4)), 0, lane, 4);
    Value* step = over(modulo(term, kRun), 4);
    Value* high_bit = ir_.times(step, format_.high_bits);
    Value* group =
        at(ir_.CreateAdd(block, lane), 0, over(within, std::max(format_.group, 1)), width);
    return {.low = at(byte, 0, modulo(step, format_.low_bits), 4 * width),
            .low_shift = ir_.times(over(step, 4), 4),
            .high = at(byte, 16 * width, over(high_bit, 8), 4 * width),
            .high_shift = modulo(high_bit, 8),
            .scale = at(block, 0, lane, 2),
            .minimum = at(block, fields.minima, lane, 2),
            .group_scale = ir_.plus(group, fields.group_scales),
            .group_minimum = ir_.plus(group, fields.group_minima)};
  }

  Value* real(Value* integer) { return ir_.CreateSIToFP(integer, ir_.getFloatTy()); }
  Value* load(llvm::Type* type, Value* offset) {
    return ir_.load(type, ir_.CreatePtrAdd(place_.buffer, offset));
  }
  Value* half(Value* offset) {
    return ir_.CreateFPExt(load(ir_.getHalfTy(), offset), ir_.getFloatTy());
  }
  Value* signed_byte(Value* offset) {
    return ir_.CreateSExt(load(ir_.getInt8Ty(), offset), ir_.getInt64Ty());
  }
  Value* bits(Value* offset, Value* shift, int count) {
    return ir_.CreateAnd(ir_.CreateLShr(signed_byte(offset), shift), (1U << count) - 1);
  }

  VectorBuilder& ir_;
  const BlockPlace& place_;
  const BlockFormat& format_;
};

/// A whole vector along a row of Q8_0, as attention reads a cache. It may span two blocks.
Value* read_bytes(VectorBuilder& builder, const BlockPlace& place, const Cursor& at) {
  const auto scale_of = [&](const RunAddress& run) {
    return builder.CreateVectorSplat(
        at.width,
        builder.CreateFPExt(builder.load(builder.getHalfTy(), run.scale), builder.getFloatTy()));
  };
  const RunAddress first = address_of_run(builder, place, at.row, at.col);
  const RunAddress last =
      address_of_run(builder, place, at.row, builder.plus(at.col, at.width - 1));
  Value* in_first = builder.CreateSub(
      builder.index(kRun), builder.CreateAnd(builder.CreateAdd(place.col, at.col), kRun - 1));
  Value* first_scale = scale_of(first);
  Value* scales = builder.blend(in_first, first_scale, scale_of(last));
  Value* quants =
      builder.load(llvm::FixedVectorType::get(builder.getInt8Ty(), at.width), first.quants);
  return builder.CreateFMul(builder.CreateSIToFP(quants, builder.real_vector(at.width)), scales);
}

}  // namespace

RunAddress address_of_run(VectorBuilder& builder, const BlockPlace& place, Value* row, Value* col) {
  const Planes planes = planes_of(place.format(), place.layout->cols);
  Value* start = builder.CreatePtrAdd(
      place.buffer, builder.times(builder.CreateAdd(place.row, row), planes.row_bytes));
  col = builder.CreateAdd(place.col, col);
  Value* scale =
      builder.plus(builder.times(builder.CreateUDiv(col, builder.index(kRun)), 2), planes.scales);
  return {builder.CreatePtrAdd(start, col), builder.CreatePtrAdd(start, scale)};
}

Value* read_blocks(VectorBuilder& builder, const BlockPlace& place, const Cursor& at) {
  const bool along_row = at.along == tile::Direction::Cols;
  if (place.layout->dtype == DType::Q8_0 && place.layout->panel_width == 0 && along_row &&
      at.count == nullptr) {
    return read_bytes(builder, place, at);
  }
  Value* count = at.count != nullptr ? at.count : builder.index(at.width);
  return builder.loop(builder.index(0), count, 1, {builder.zeros(at.width)},
                      [&](Value* lane, const Values& vector) {
                        Value* row = builder.CreateAdd(
                            place.row, along_row ? at.row : builder.CreateAdd(at.row, lane));
                        Value* col = builder.CreateAdd(
                            place.col, along_row ? builder.CreateAdd(at.col, lane) : at.col);
                        return Values{builder.CreateInsertElement(
                            vector[0], ElementDecoder(builder, place).decode(row, col), lane)};
                      })[0];
}

void write_block(VectorBuilder& builder, const BlockPlace& place, Value* row, Value* col,
                 const Values& vectors) {
  const int lanes = builder.processor().lanes;
  llvm::Type* words = llvm::FixedVectorType::get(builder.getInt32Ty(), lanes);

  // Compared as integers, magnitudes keep their order and a NaN is the greatest.
  Value* greatest = nullptr;
  for (Value* vector : vectors) {
    Value* magnitude = builder.CreateAnd(builder.CreateBitCast(vector, words), 0x7FFFFFFF);
    greatest = greatest == nullptr
                   ? magnitude
                   : builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, greatest, magnitude);
  }
  Value* extreme =
      builder.CreateBitCast(builder.CreateIntMaxReduce(greatest, true), builder.getFloatTy());
  Value* step = builder.CreateFDiv(extreme, llvm::ConstantFP::get(builder.getFloatTy(), 127));
  const RunAddress run = address_of_run(builder, place, row, col);
  builder.CreateStore(builder.CreateFPTrunc(step, builder.getHalfTy()), run.scale);

  Value* is_normal = builder.createIsFPClass(step, llvm::fcNormal);
  Value* steps = builder.CreateVectorSplat(lanes, step);
  for (size_t index = 0; index < vectors.size(); ++index) {
    Value* nearest = builder.CreateUnaryIntrinsic(llvm::Intrinsic::roundeven,
                                                  builder.CreateFDiv(vectors[index], steps));
    Value* quants = builder.CreateSelect(is_normal, builder.CreateFPToSI(nearest, words),
                                         llvm::Constant::getNullValue(words));
    builder.CreateAlignedStore(
        builder.CreateTrunc(quants, words->getWithNewType(builder.getInt8Ty())),
        builder.CreateConstGEP1_64(builder.getInt8Ty(), run.quants, index * lanes), llvm::Align());
  }
}

}  // namespace logos::cpu
