#include "codegen/cpu/reducing.h"

#include "codegen/reductions.h"

namespace logos::cpu {
namespace {

using llvm::Value;
using tile::Element;

Value* lanes_from(VectorBuilder& builder, Value* vector, int first, int width) {
  std::vector<int> lanes;
  for (int lane = 0; lane < width; ++lane) lanes.push_back(first + lane);
  return builder.CreateShuffleVector(vector, lanes);
}

}  // namespace

Value* identity(VectorBuilder& builder, tile::Primitive primitive, Element element) {
  const tile::Constant value = tile::identity_of(primitive);
  Value* scalar = element == Element::Int ? builder.index(value.integer)
                                          : llvm::ConstantFP::get(builder.getFloatTy(), value.real);
  return builder.CreateVectorSplat(builder.processor().lanes, scalar);
}

Value* combine_lanes(VectorBuilder& builder, tile::Primitive primitive, Value* vector) {
  for (int width = builder.processor().lanes / 2; width >= 1; width /= 2) {
    Value* low = lanes_from(builder, vector, 0, width);
    vector = builder.apply(primitive, {low, lanes_from(builder, vector, width, width)});
  }
  return vector;
}

}  // namespace logos::cpu
