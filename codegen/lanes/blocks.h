// Decodes a buffer in any block format from its Planes, and encodes Q8_0.
#pragma once

#include <functional>
#include <vector>

#include "codegen/lanes/spread.h"
#include "ir/formats.h"

namespace logos::lanes {

class BlockBuffer {
 public:
  BlockBuffer(Builder& builder, ArrayId array, const Layout& layout);

  /// Along a run of columns, the quants come by one vector load and each scale is read once.
  Value decode(Offset row, Offset col);

  /// What `decode` is made of: the scale times the steps, less the minimum if the format has one.
  Value steps(Offset row, Offset col);
  Value scale(Offset row, Offset col);
  Value minimum(Offset row, Offset col);

  /// The `kRun` quants from `col` on, four to a word, with the format's zero not yet taken off.
  /// Those of 4 low bits come as the even and then the odd ones of each eight.
  std::vector<Value> quant_words(Offset row, Value col);

  const BlockFormat& format() const { return format_; }

  /// How many neighbouring elements have the same scale and minimum.
  int64_t group() const { return format_.group != 0 ? format_.group : format_.size; }

  /// Quantizes one step of `cols`, which must give whole blocks to neighbouring threads. If
  /// `row_exists`, they are stored in `row` from `first_col` on.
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
  Value multiplier(int64_t halves, int64_t bytes, Offset row, Offset col);
  std::vector<Value> words_of_run(int64_t start, int bits, Offset row, Value col);
  Value place(Offset row, Value byte);
  Value divided(Value x, int64_t power_of_two);

  Builder& builder_;
  ArrayId array_;
  const BlockFormat& format_;
  Planes planes_;
};

}  // namespace logos::lanes
