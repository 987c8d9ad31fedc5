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

/// Four bytes of fifth bits, and then the nibbles.
void unpack_five_bits(Bytes bytes, Quants quants) {
  unpack_nibbles(bytes + 4, 16, quants);
  for (int index = 0; index < kRun; ++index) {
    const int high = bytes[index / 8] >> (index % 8) & 1;
    quants[index] = static_cast<int8_t>(quants[index] | high << 4);
  }
}

void unpack_q5_0(Bytes bytes, Block& block) {
  block.scale = half_at(bytes);
  unpack_five_bits(bytes + 2, block.quants.data());
}

/// A scale and a minimum that is added, as a block of one group.
void unpack_offset_fields(Bytes bytes, Block& block) {
  block.scale = half_at(bytes);
  block.minimum = half_at(bytes + 2);
  block.group_scales[0] = 1;
  block.group_minima[0] = -1;
}

void unpack_q4_1(Bytes bytes, Block& block) {
  unpack_offset_fields(bytes, block);
  unpack_nibbles(bytes + 4, 16, block.quants.data());
}

void unpack_q5_1(Bytes bytes, Block& block) {
  unpack_offset_fields(bytes, block);
  unpack_five_bits(bytes + 4, block.quants.data());
}

/// A group scale of six bits, which count from -32.
int8_t centred_scale(int low, int high) {
  return static_cast<int8_t>(((low & 15) | (high & 3) << 4) - 32);
}

void unpack_q3_k(Bytes bytes, Block& block) {
  block.scale = half_at(bytes + 108);
  Bytes scales = bytes + 96;
  for (int group = 0; group < 16; ++group) {
    block.group_scales[group] = centred_scale(scales[group % 8] >> (group / 8 * 4),
                                              scales[8 + group % 4] >> (group / 4 * 2));
  }
  for (int run = 0; run < 8; ++run) {
    for (int index = 0; index < kRun; ++index) {
      const int low = bytes[32 + run / 4 * kRun + index] >> (run % 4 * 2) & 3;
      block.quants[run * kRun + index] = static_cast<int8_t>(low | (bytes[index] >> run & 1) << 2);
    }
  }
}

/// A run of nibbles that choose among unevenly spaced levels. The quants are the levels.
void unpack_levels(Bytes bytes, Quants quants) {
  constexpr std::array<int8_t, 16> kLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};
  unpack_nibbles(bytes, 16, quants);
  for (int index = 0; index < kRun; ++index) quants[index] = kLevels[quants[index]];
}

void unpack_iq4_nl(Bytes bytes, Block& block) {
  block.scale = half_at(bytes);
  unpack_levels(bytes + 2, block.quants.data());
}

void unpack_iq4_xs(Bytes bytes, Block& block) {
  block.scale = half_at(bytes);
  for (ptrdiff_t group = 0; group < 8; ++group) {
    block.group_scales[group] = centred_scale(bytes[4 + group / 2] >> (group % 2 * 4),
                                              bytes[2 + group / 4] >> (group % 4 * 2));
    unpack_levels(bytes + 8 + group * 16, &block.quants[group * kRun]);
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

/// A power of two, and then 4-bit floats. Twice such a float is a whole number from -12 to 12, so
/// it is kept as a quant of five bits, with half the power as its scale.
void unpack_mxfp4(Bytes bytes, Block& block) {
  constexpr std::array<int8_t, 16> kQuants{16, 17, 18, 19, 20, 22, 24, 28,
                                           16, 15, 14, 13, 12, 10, 8,  4};
  constexpr uint16_t kNotANumber = 0x7E00;
  unpack_nibbles(bytes + 1, 16, block.quants.data());
  int magnitudes = 0;
  for (int index = 0; index < kRun; ++index) {
    magnitudes |= block.quants[index] & 7;
    block.quants[index] = kQuants[block.quants[index]];
  }
  const int power = bytes[0] - 128;
  if (power >= -24 && power <= 15) {
    block.scale = static_cast<uint16_t>(power < -14 ? 1 << (power + 24) : (power + 15) << 10);
  } else {
    // F16 lacks this scale. The loaders widen a tensor that needs one.
    block.scale = magnitudes == 0 ? 0 : kNotANumber;
  }
}

/// A scale, a zero point and the nibbles, as AWQ and GPTQ weights need. GGUF has no such type.
void unpack_q4_z(Bytes bytes, Block& block) {
  block.scale = half_at(bytes);
  block.minimum = block.scale;
  block.group_scales[0] = 1;
  block.group_minima[0] = static_cast<int8_t>(bytes[2]);
  unpack_nibbles(bytes + 3, 16, block.quants.data());
}

struct FormatRow {
  BlockFormat format;
  void (*unpack)(Bytes, Block&);
};

// A row's place gives its DType, from Q8_0 on, so a new one goes at the end.
// clang-format off
constexpr auto kFormats = std::to_array<FormatRow>({
    // name    size  bytes  low  high  zero  group  minima
    {{"q8_0",    32,    34,   8,    0,    0,     0, false}, unpack_q8_0},
    {{"q4_0",    32,    18,   4,    0,    8,     0, false}, unpack_q4_0},
    {{"q5_0",    32,    22,   4,    1,   16,     0, false}, unpack_q5_0},
    {{"q4_k",   256,   144,   4,    0,    0,    32,  true}, unpack_q4_k},
    {{"q5_k",   256,   176,   4,    1,    0,    32,  true}, unpack_q5_k},
    {{"q6_k",   256,   210,   4,    2,   32,    16, false}, unpack_q6_k},
    {{"q4_1",    32,    20,   4,    0,    0,    32,  true}, unpack_q4_1},
    {{"q5_1",    32,    24,   4,    1,    0,    32,  true}, unpack_q5_1},
    {{"q3_k",   256,   110,   4,    0,    4,    16, false}, unpack_q3_k},
    {{"iq4_nl",  32,    18,   8,    0,    0,     0, false}, unpack_iq4_nl},
    {{"iq4_xs", 256,   136,   8,    0,    0,    32, false}, unpack_iq4_xs},
    {{"mxfp4",   32,    17,   4,    1,   16,     0, false}, unpack_mxfp4},
    {{"q4_z",    32,    19,   4,    0,    0,    32,  true}, unpack_q4_z},
});
// clang-format on

static_assert(std::ranges::all_of(kFormats,
                                  [](const FormatRow& row) {
                                    return !row.format.has_minima ||
                                           (row.format.group == kRun && row.format.zero == 0);
                                  }),
              "kernels take one minimum for a run, in place of a zero");

const FormatRow& row_of(DType dtype) {
  return kFormats[static_cast<size_t>(dtype) - static_cast<size_t>(DType::Q8_0)];
}

double from_half(uint16_t bits) { return static_cast<double>(std::bit_cast<_Float16>(bits)); }

}  // namespace

const BlockFormat* block_format(DType dtype) {
  return dtype < DType::Q8_0 ? nullptr : &row_of(dtype).format;
}

std::vector<DType> block_types() {
  std::vector<DType> types;
  for (size_t row = 0; row < kFormats.size(); ++row) {
    types.push_back(static_cast<DType>(static_cast<size_t>(DType::Q8_0) + row));
  }
  return types;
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
  return dtype == DType::Q8_0 || dtype == DType::Q4_0 || dtype == DType::Q5_0;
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
