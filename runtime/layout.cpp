#include "runtime/layout.h"

#include <algorithm>
#include <cstring>

#include "ir/indices.h"
#include "ir/reference.h"
#include "runtime/block_layout.h"
#include "runtime/devices/thread_pool.h"
#include "runtime/system/sharing.h"

namespace logos {
namespace {

/// A band of this many rows of a panel stays in the first-level cache while it is filled.
constexpr int64_t kBand = 128;

/// A smaller tensor can be packed in less time than a thread takes to start.
constexpr int64_t kBytesWorthThreads = 1 << 18;

/// A file's pages are let go each time this much is packed, so no large weight is in memory twice.
constexpr int64_t kSlabBytes = 16 << 20;

template <int64_t kElementSize>
void pack_panel(const Tensor& tensor, const Buffer& buffer, int64_t first_col, std::byte* panel) {
  const Layout& layout = buffer.layout;
  const int64_t width = layout.panel_width;
  const int64_t row_step = (buffer.transposed ? 1 : tensor.cols()) * kElementSize;
  const int64_t col_step = (buffer.transposed ? tensor.cols() : 1) * kElementSize;
  for (int64_t first_row = 0; first_row < layout.rows; first_row += kBand) {
    const int64_t rows = std::min(kBand, layout.rows - first_row);
    for (int64_t lane = 0; lane < std::min(width, layout.cols - first_col); ++lane) {
      const int64_t place =
          layout.dtype == DType::BF16 ? 2 * lane % width + 2 * lane / width : lane;
      const std::byte* from = tensor.bytes() + first_row * row_step + (first_col + lane) * col_step;
      std::byte* to = panel + (first_row * width + place) * kElementSize;
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(to + row * width * kElementSize, from + row * row_step, kElementSize);
      }
    }
  }
}

void pack_panels(const Tensor& tensor, const Buffer& buffer, std::byte* bytes) {
  const Layout& layout = buffer.layout;
  const auto pack = block_format(layout.dtype) != nullptr ? pack_block_panel
                    : size_of(layout.dtype) == 1          ? pack_panel<1>
                    : size_of(layout.dtype) == 2          ? pack_panel<2>
                                                          : pack_panel<4>;
  const int64_t panels = ceil_div(layout.cols, layout.panel_width);
  const int64_t panel_bytes = layout.bytes() / panels;
  static const int cores = physical_cores();
  const int64_t shares = std::clamp<int64_t>(layout.bytes() / kBytesWorthThreads, 1, cores);
  const int64_t slab = ceil_div(kSlabBytes, panel_bytes);
  for (int64_t first = 0; first < panels; first += slab) {
    const int64_t count = std::min(slab, panels - first);
    share_out(shares, cores, [&](int64_t share) {
      for (int64_t panel = first + count * share / shares;
           panel < first + count * (share + 1) / shares; ++panel) {
        pack(tensor, buffer, panel * layout.panel_width, bytes + panel * panel_bytes);
      }
    });
    tensor.release_pages();
  }
}

/// The named rows where they lie, if each follows the one before. So a rank's share of a mapped
/// weight is not copied, and the rows of an embedding that no token names are never read.
std::optional<Tensor> rows_in_place(const Tensor& table, const Tensor& names) {
  const std::byte* first = table.row_bytes(names.int_at(0) - 1);
  const int64_t row_bytes = bytes_of(table.dtype(), table.cols());
  for (int64_t index = 1; index < names.size(); ++index) {
    if (table.row_bytes(names.int_at(index) - 1) != first + index * row_bytes) return std::nullopt;
  }
  return Tensor::mapped(table.dtype(), names.rows(), names.cols() * table.cols(),
                        {std::make_shared<Tensor>(table), const_cast<std::byte*>(first)});
}

/// Whole rows move as bytes, so a weight in blocks keeps them.
Tensor value_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (node.is<op::Constant>()) return node.as<op::Constant>().whole();
  if (node.is<op::Quantize>())
    return value_of(graph, node.operands[0]).converted(node.as<op::Quantize>().format);
  if (!node.traits().only_moves) return evaluate_constant(graph, id);

  const NodeId source = node.operands[0];
  if (const auto* view = std::get_if<op::View>(&node.op))
    return view->applied_to(value_of(graph, source), graph[source].type, node.type, {});
  // Reading rows of the constant itself would make a deferred weight keep a decoded copy.
  const Tensor table = value_of(graph, source);
  const Tensor names = value_of(graph, node.operands[1]);
  check_indices(graph, node, std::array{&table, &names}, {});
  // A table that was made just now is let go, and only the named rows are kept.
  const std::optional<Tensor> in_place =
      table.is_sole_owner() ? std::nullopt : rows_in_place(table, names);
  return in_place ? *in_place : gathered(table, names);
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
  return value_of(plan.graph, buffer.node).converted(buffer.layout.dtype);
}

void lay_out(const Tensor& tensor, const Buffer& buffer, std::span<std::byte> bytes) {
  if (buffer.layout.panel_width != 0) return pack_panels(tensor, buffer, bytes.data());
  if (block_format(tensor.dtype()) != nullptr) return write_planes(tensor, bytes.data());
  const Tensor stored = buffer.layout.counts_from_zero ? tensor.plus(-1) : tensor;
  copy_rows(stored.bytes(), stored.cols(), bytes.data(), buffer.layout.row_stride, stored);
}

Tensor gather_rows(std::span<const std::byte> bytes, const Layout& layout, int64_t rows) {
  if (block_format(layout.dtype) != nullptr) return read_planes(bytes.data(), layout, rows);
  Tensor tensor(layout.dtype, rows, layout.cols);
  copy_rows(bytes.data(), layout.row_stride, tensor.mutable_bytes(), layout.cols, tensor);
  if (layout.dtype == DType::I32) tensor = tensor.converted(DType::I64);
  return layout.counts_from_zero ? tensor.plus(1) : tensor;
}

}  // namespace logos
