#include "runtime/layout.h"

#include <algorithm>
#include <cstring>

#include "ir/reference.h"

namespace logos {
namespace {

/// A band of this many rows of a panel stays in the first-level cache while it is filled.
constexpr int64_t kBand = 128;

template <int64_t kElementSize>
void pack_panels(const Tensor& tensor, const Buffer& buffer, std::byte* panels) {
  const Layout& layout = buffer.layout;
  const int64_t width = layout.panel_width;
  const int64_t row_step = (buffer.transposed ? 1 : tensor.cols()) * kElementSize;
  const int64_t col_step = (buffer.transposed ? tensor.cols() : 1) * kElementSize;
  for (int64_t first_col = 0; first_col < layout.cols; first_col += width) {
    for (int64_t first_row = 0; first_row < layout.rows; first_row += kBand) {
      const int64_t rows = std::min(kBand, layout.rows - first_row);
      for (int64_t lane = 0; lane < std::min(width, layout.cols - first_col); ++lane) {
        const int64_t place =
            layout.dtype == DType::BF16 ? 2 * lane % width + 2 * lane / width : lane;
        const std::byte* from =
            tensor.bytes() + first_row * row_step + (first_col + lane) * col_step;
        std::byte* to =
            panels + (first_col * layout.rows + first_row * width + place) * kElementSize;
        for (int64_t row = 0; row < rows; ++row) {
          std::memcpy(to + row * width * kElementSize, from + row * row_step, kElementSize);
        }
      }
    }
  }
}

void copy_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
               const Tensor& shape) {
  const int64_t element = size_of(shape.dtype());
  for (int64_t row = 0; row < shape.rows(); ++row) {
    std::memcpy(to + row * to_stride * element, from + row * from_stride * element,
                shape.cols() * element);
  }
}

}  // namespace

Tensor constant_value(const Plan& plan, const Buffer& buffer) {
  const auto* constant = std::get_if<op::Constant>(&plan.graph[buffer.node].op);
  return (constant != nullptr ? constant->data : evaluate_constant(plan.graph, buffer.node))
      .converted(buffer.layout.dtype);
}

void lay_out(const Tensor& tensor, const Buffer& buffer, std::span<std::byte> bytes) {
  if (buffer.layout.panel_width == 0) {
    copy_rows(tensor.bytes(), tensor.cols(), bytes.data(), buffer.layout.row_stride, tensor);
  } else if (size_of(tensor.dtype()) == 2) {
    pack_panels<2>(tensor, buffer, bytes.data());
  } else {
    pack_panels<4>(tensor, buffer, bytes.data());
  }
}

Tensor gather_rows(std::span<const std::byte> bytes, const Layout& layout, int64_t rows) {
  Tensor tensor(layout.dtype, rows, layout.cols);
  copy_rows(bytes.data(), layout.row_stride, tensor.mutable_bytes(), layout.cols, tensor);
  return tensor;
}

}  // namespace logos
