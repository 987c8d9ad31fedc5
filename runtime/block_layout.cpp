#include "runtime/block_layout.h"

#include <algorithm>
#include <cstring>

#include "ir/formats.h"

namespace logos {
namespace {

constexpr int kSteps = kRun / 4;
constexpr uint32_t kEachByte = 0x01010101;

template <class T>
void put(std::byte* bytes, int64_t index, T value) {
  std::memcpy(bytes + index * sizeof value, &value, sizeof value);
}

void put_bits(std::byte* bytes, int64_t index, int bits, int value) {
  bytes[index * bits / 8] |=
      static_cast<std::byte>((value & ((1 << bits) - 1)) << (index * bits % 8));
}

int get_bits(const std::byte* bytes, int64_t index, int bits) {
  return static_cast<int>(bytes[index * bits / 8]) >> (index * bits % 8) & ((1 << bits) - 1);
}

/// Undoes what `write_planes` does to one block of a row.
void read_block(const BlockFormat& format, const Planes& planes, const std::byte* row,
                int64_t place, Block& block) {
  for (int index = 0; index < format.size; ++index) {
    const int64_t col = place * format.size + index;
    const int high = format.high_bits == 0 ? 0 : get_bits(row + planes.high, col, format.high_bits);
    block.quants[index] = static_cast<int8_t>(get_bits(row, col, format.low_bits) | high << 4);
  }
  std::memcpy(&block.scale, row + planes.scales + place * sizeof block.scale, sizeof block.scale);
  std::memcpy(block.group_scales.data(), row + planes.group_scales + place * format.groups(),
              format.groups());
  if (!format.has_minima) return;
  std::memcpy(&block.minimum, row + planes.minima + place * sizeof block.minimum,
              sizeof block.minimum);
  std::memcpy(block.group_minima.data(), row + planes.group_minima + place * format.groups(),
              format.groups());
}

/// One lane of a run's vectors, which are `width` words apart.
void pack_run(const BlockFormat& format, const int8_t* quants, std::byte* lane, int64_t width) {
  std::array<uint32_t, kSteps> steps{};
  std::memcpy(steps.data(), quants, kRun);
  if (format.low_bits == 8) {
    for (int step = 0; step < kSteps; ++step) put(lane, step * width, steps[step]);
    return;
  }
  constexpr uint32_t kNibbles = 15 * kEachByte;
  for (int step = 0; step < 4; ++step)
    put(lane, step * width, (steps[step] & kNibbles) | (steps[step + 4] & kNibbles) << 4);
  for (int vector = 0; vector < format.high_bits; ++vector) {
    const int count = kSteps / format.high_bits;
    uint32_t word = 0;
    for (int step = 0; step < count; ++step)
      word |= (steps[vector * count + step] >> 4 & kNibbles) << (step * format.high_bits);
    put(lane, (4 + vector) * width, word);
  }
}

}  // namespace

void write_planes(const Tensor& tensor, std::byte* bytes) {
  const BlockFormat& format = *block_format(tensor.dtype());
  const Planes planes = planes_of(format, tensor.cols());
  std::memset(bytes, 0, tensor.rows() * planes.row_bytes);
  const int64_t blocks = tensor.cols() / format.size;
  Block block;
  for (int64_t number = 0; number < tensor.rows() * blocks; ++number) {
    unpack_block(tensor.dtype(), tensor.bytes() + number * format.bytes, block);
    std::byte* row = bytes + number / blocks * planes.row_bytes;
    const int64_t place = number % blocks;
    for (int index = 0; index < format.size; ++index) {
      const int64_t col = place * format.size + index;
      put_bits(row, col, format.low_bits, block.quants[index]);
      if (format.high_bits != 0)
        put_bits(row + planes.high, col, format.high_bits, block.quants[index] >> 4);
    }
    put(row + planes.scales, place, block.scale);
    std::memcpy(row + planes.group_scales + place * format.groups(), block.group_scales.data(),
                format.groups());
    if (!format.has_minima) continue;
    put(row + planes.minima, place, block.minimum);
    std::memcpy(row + planes.group_minima + place * format.groups(), block.group_minima.data(),
                format.groups());
  }
}

Tensor read_planes(const std::byte* bytes, const Layout& layout, int64_t rows) {
  const BlockFormat& format = *block_format(layout.dtype);
  const Planes planes = planes_of(format, layout.cols);
  Tensor tensor(DType::F32, rows, layout.cols);
  Block block;
  for (int64_t first = 0; first < tensor.size(); first += format.size) {
    read_block(format, planes, bytes + first / layout.cols * planes.row_bytes,
               first % layout.cols / format.size, block);
    for (int index = 0; index < format.size; ++index)
      tensor.set_real(first + index, value_at(format, block, index));
  }
  return tensor;
}

void pack_block_panel(const Tensor& tensor, const Buffer& buffer, int64_t first_col,
                      std::byte* panel) {
  const BlockFormat& format = *block_format(tensor.dtype());
  const int64_t width = buffer.layout.panel_width;
  const PanelBlock fields = panel_block_of(format, width);
  const int64_t blocks = tensor.cols() / format.size;
  const int groups = format.groups();
  Block block;
  for (int64_t lane = 0; lane < std::min(width, tensor.rows() - first_col); ++lane) {
    const std::byte* from = tensor.bytes() + (first_col + lane) * blocks * format.bytes;
    for (int64_t place = 0; place < blocks; ++place) {
      unpack_block(tensor.dtype(), from + place * format.bytes, block);
      std::byte* to = panel + place * fields.bytes;
      put(to, lane, block.scale);
      if (format.has_minima) put(to + fields.minima, lane, block.minimum);
      for (int group = 0; group < groups; ++group) {
        put(to + fields.group_scales, group * width + lane, block.group_scales[group]);
        if (format.has_minima)
          put(to + fields.group_minima, group * width + lane, block.group_minima[group]);
      }
      for (int64_t run = 0; run < format.size / kRun; ++run) {
        pack_run(format, &block.quants[run * kRun],
                 to + fields.quants + run * fields.run_bytes + 4 * lane, width);
      }
    }
  }
}

}  // namespace logos
