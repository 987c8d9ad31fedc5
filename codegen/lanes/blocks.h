// Buffers in a block format: decoding any of them from its Planes, and encoding Q8_0.
#pragma once

#include <functional>

#include "codegen/lanes/spread.h"
#include "ir/formats.h"

namespace logos::lanes {

class BlockBuffer {
 public:
  BlockBuffer(Builder& builder, ArrayId array, const Layout& layout);

  /// Along a run of columns, the quants come by one vector load and each scale is read once.
  Value decode(Offset row, Offset col);

  /// Encodes a step of `cols`, which deals whole blocks to neighbouring threads. They go to `row`,
  /// if it exists, from `first_col` on.
  void encode(const Spread& cols, Value step,
              const std::function<Value(const Coordinate&)>& value_at, Offset row, Value row_exists,
              Value first_col);

 private:
  /// One kind of field, of which a row has a run: one for every `elements` columns.
  struct Plane {
    int64_t start;  ///< In bytes.
    int bits;
    bool is_signed;
    int64_t elements = 1;
  };

  Value field(const Plane& plane, Offset row, Offset col);
  Value place(Offset row, Value byte);
  Value divided(Value x, int64_t power_of_two);

  Builder& builder_;
  ArrayId array_;
  const BlockFormat& format_;
  Planes planes_;
};

}  // namespace logos::lanes
