// Converts between dense row-major tensors and the layouts of a plan's buffers.
#pragma once

#include <span>

#include "ir/formats.h"
#include "ir/plan.h"

namespace logos {

/// Whether a tensor of the buffer's type is already laid out as the buffer is.
inline bool is_dense(const Layout& layout) {
  return layout.panel_width == 0 && layout.row_stride == layout.cols &&
         block_format(layout.dtype) == nullptr && layout.dtype != DType::I32 &&
         !layout.counts_from_zero;
}

/// The value of a Constant buffer's node, in the buffer's stored type and not yet transposed.
Tensor constant_value(const Plan& plan, const Buffer& buffer);

/// `tensor` has the buffer's stored type. `bytes` is zero-filled and as large as the layout.
void lay_out(const Tensor& tensor, const Buffer& buffer, std::span<std::byte> bytes);

/// The first `rows` rows of a row-major buffer. Q8_0 is decoded to F32, which is exact.
Tensor gather_rows(std::span<const std::byte> bytes, const Layout& layout, int64_t rows);

}  // namespace logos
