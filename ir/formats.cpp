#include "ir/formats.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace logos {
namespace {

using Bytes = const uint8_t* __restrict;
using Quants = int8_t* __restrict;

uint16_t half_at(Bytes bytes) { return static_cast<uint16_t>(bytes[0] | bytes[1] << 8); }

/// `count` bytes give as many quants from their low nibbles, and then as many from their high.
void unpack_nibbles(Bytes bytes, int count, Quants quants) {
  for (int index = 0; index < count; ++index) {
    quants[index] = static_cast<int8_t>(bytes[index] & 15);
    quants[count + index] = static_cast<int8_t>(bytes[index] >> 4);
  }
}

/// Each of 32 bytes holds the high bits of one element in each of several runs.
void unpack_high_bits(Bytes bytes, int bits, Quants quants) {
  for (int run = 0; run < 8 / bits; ++run) {
    for (int index = 0; index < kRun; ++index) {
      const int high = bytes[index] >> (run * bits) & ((1 << bits) - 1);
      quants[run * kRun + index] = static_cast<int8_t>(quants[run * kRun + index] | high << 4);
    }
  }
}

void unpack_q8_0(Bytes bytes, Block& block) {
  block.scale = half_at(bytes);
  std::memcpy(block.quants.data(), bytes + 2, kRun);
}

void unpack_q4_0(Bytes bytes, Block& block) {
  block.scale = half_at(bytes);
  unpack_nibbles(bytes + 2, 16, block.quants.data());
}

void unpack_q5_0(Bytes bytes, Block& block) {
  block.scale = half_at(bytes);
  unpack_nibbles(bytes + 6, 16, block.quants.data());
  for (int index = 0; index < kRun; ++index) {
    const int high = bytes[2 + index / 8] >> (index % 8) & 1;
    block.quants[index] = static_cast<int8_t>(block.quants[index] | high << 4);
  }
}

/// Sixteen 6-bit numbers in twelve bytes: the last eight keep their top bits with the first eight.
void unpack_k_fields(Bytes bytes, Bytes nibbles, Block& block) {
  block.scale = half_at(bytes);
  block.minimum = half_at(bytes + 2);
  Bytes packed = bytes + 4;
  for (int group = 0; group < 4; ++group) {
    block.group_scales[group] = static_cast<int8_t>(packed[group] & 63);
    block.group_minima[group] = static_cast<int8_t>(packed[group + 4] & 63);
    block.group_scales[group + 4] =
        static_cast<int8_t>((packed[group + 8] & 15) | packed[group] >> 6 << 4);
    block.group_minima[group + 4] =
        static_cast<int8_t>(packed[group + 8] >> 4 | packed[group + 4] >> 6 << 4);
  }
  for (ptrdiff_t part = 0; part < 4; ++part)
    unpack_nibbles(nibbles + part * 32, 32, &block.quants[part * 64]);
}

void unpack_q4_k(Bytes bytes, Block& block) { unpack_k_fields(bytes, bytes + 16, block); }

void unpack_q5_k(Bytes bytes, Block& block) {
  unpack_k_fields(bytes, bytes + 48, block);
  unpack_high_bits(bytes + 16, 1, block.quants.data());
}

void unpack_q6_k(Bytes bytes, Block& block) {
  block.scale = half_at(bytes + 208);
  std::memcpy(block.group_scales.data(), bytes + 192, 16);
  for (ptrdiff_t half = 0; half < 2; ++half) {
    unpack_nibbles(bytes + half * 64, 64, &block.quants[half * 128]);
    unpack_high_bits(bytes + 128 + half * 32, 2, &block.quants[half * 128]);
  }
}

struct FormatRow {
  BlockFormat format;
  void (*unpack)(Bytes, Block&);
};

/// In DType's order, from Q8_0.
constexpr std::array kFormats{
    FormatRow{{.size = 32, .bytes = 34, .low_bits = 8}, unpack_q8_0},
    FormatRow{{.size = 32, .bytes = 18, .low_bits = 4, .zero = 8}, unpack_q4_0},
    FormatRow{{.size = 32, .bytes = 22, .low_bits = 4, .high_bits = 1, .zero = 16}, unpack_q5_0},
    FormatRow{{.size = 256, .bytes = 144, .low_bits = 4, .group = 32, .has_minima = true},
              unpack_q4_k},
    FormatRow{
        {.size = 256, .bytes = 176, .low_bits = 4, .high_bits = 1, .group = 32, .has_minima = true},
        unpack_q5_k},
    FormatRow{{.size = 256, .bytes = 210, .low_bits = 4, .high_bits = 2, .zero = 32, .group = 16},
              unpack_q6_k},
};

const FormatRow& row_of(DType dtype) {
  return kFormats[static_cast<size_t>(dtype) - static_cast<size_t>(DType::Q8_0)];
}

double from_half(uint16_t bits) { return static_cast<double>(std::bit_cast<_Float16>(bits)); }

}  // namespace

const BlockFormat* block_format(DType dtype) {
  return dtype < DType::Q8_0 ? nullptr : &row_of(dtype).format;
}

void unpack_block(DType dtype, const std::byte* bytes, Block& block) {
  row_of(dtype).unpack(reinterpret_cast<const uint8_t*>(bytes), block);
}

double value_at(const BlockFormat& format, const Block& block, int index) {
  const double value = from_half(block.scale) * (block.quants[index] - format.zero);
  if (format.group == 0) return value;
  const int group = index / format.group;
  const double minimum =
      format.has_minima ? from_half(block.minimum) * block.group_minima[group] : 0;
  return value * block.group_scales[group] - minimum;
}

bool can_encode(DType dtype) {
  return block_format(dtype) != nullptr && block_format(dtype)->group == 0;
}

std::optional<DType> narrow_format(std::string_view name) {
  for (const DType dtype : {DType::F16, DType::BF16, DType::Q8_0, DType::Q4_0, DType::Q5_0}) {
    if (name == name_of(dtype)) return dtype;
  }
  return name == "int8" ? std::optional(DType::Q8_0) : std::nullopt;
}

void encode_block(DType dtype, std::span<const float> values, std::byte* bytes) {
  const BlockFormat& format = *block_format(dtype);
  float extreme = 0;
  for (const float value : values) {
    if (std::abs(value) > std::abs(extreme) || std::isnan(value)) extreme = value;
  }
  // An unsigned quant reaches one step further below its zero than above, so the extreme goes
  // there.
  const float step =
      format.zero == 0 ? std::abs(extreme) / 127 : extreme / static_cast<float>(-format.zero);
  const auto scale = static_cast<_Float16>(step);
  std::memset(bytes, 0, format.bytes);
  std::memcpy(bytes, &scale, sizeof scale);

  const int limit = format.zero == 0 ? 127 : format.zero - 1;
  std::byte* low = bytes + format.bytes - kRun * format.low_bits / 8;
  for (int index = 0; index < kRun; ++index) {
    const int steps =
        std::isnormal(step) ? static_cast<int>(std::nearbyint(values[index] / step)) : 0;
    const int quant = std::min(steps, limit) + format.zero;
    if (format.low_bits == 8) {
      low[index] = static_cast<std::byte>(quant);
      continue;
    }
    low[index % 16] |= static_cast<std::byte>((quant & 15) << (index / 16 * 4));
    if (format.high_bits != 0)
      bytes[2 + index / 8] |= static_cast<std::byte>(quant >> 4 << (index % 8));
  }
}

Planes planes_of(const BlockFormat& format, int64_t cols) {
  const int64_t blocks = cols / format.size;
  const int64_t groups = blocks * format.groups();
  Planes planes{};
  planes.high = cols * format.low_bits / 8;
  planes.group_scales = planes.high + cols * format.high_bits / 8;
  planes.group_minima = planes.group_scales + groups;
  planes.scales = planes.group_minima + (format.has_minima ? groups : 0);
  planes.minima = planes.scales + 2 * blocks;
  planes.row_bytes = round_up(planes.minima + (format.has_minima ? 2 * blocks : 0), 16);
  return planes;
}

PanelBlock panel_block_of(const BlockFormat& format, int64_t width) {
  PanelBlock block{};
  block.minima = 2 * width;
  block.group_scales = block.minima + (format.has_minima ? 2 * width : 0);
  block.group_minima = block.group_scales + format.groups() * width;
  block.quants = block.group_minima + (format.has_minima ? format.groups() * width : 0);
  block.run_bytes = kRun * (format.low_bits + format.high_bits) / 8 * width;
  block.bytes = block.quants + format.size / kRun * block.run_bytes;
  return block;
}

}  // namespace logos
