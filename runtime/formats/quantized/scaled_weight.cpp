#include "runtime/formats/quantized/scaled_weight.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <thread>

#include "ir/formats.h"
#include "runtime/devices/thread_pool.h"

namespace logos {
namespace {

/// AWQ and GPTQ store a weight transposed, so rows that are decoded together share cache lines.
constexpr int64_t kBand = 128;

/// A smaller weight is decoded before a thread could start.
constexpr int64_t kElementsWorthThreads = 1 << 19;

template <class T>
T element(const StoredTensor& tensor, int64_t index) {
  T value;
  std::memcpy(&value, tensor.data.get() + index * sizeof value, sizeof value);
  return value;
}

/// An 8-bit float. E5M2 is float16's high byte. E4M3 has no infinities, and one NaN of each sign.
float float8(Coding coding, int code) {
  if (coding == Coding::E5M2)
    return static_cast<float>(std::bit_cast<_Float16>(static_cast<uint16_t>(code << 8)));
  const int exponent = code >> 3 & 15;
  const int fraction = code & 7;
  if (exponent == 15 && fraction == 7) return std::numeric_limits<float>::quiet_NaN();
  const float magnitude = exponent == 0
                              ? std::ldexp(static_cast<float>(fraction), -9)
                              : std::ldexp(static_cast<float>(8 + fraction), exponent - 10);
  return code >= 128 ? -magnitude : magnitude;
}

using ScaleReader = float (*)(const StoredTensor&, int64_t);

ScaleReader reader_of(const StoredTensor& scales) {
  if (scales.type == "F32") return element<float>;
  if (scales.type == "F16") {
    return [](const StoredTensor& tensor, int64_t index) {
      return static_cast<float>(element<_Float16>(tensor, index));
    };
  }
  if (scales.type == "BF16") {
    return [](const StoredTensor& tensor, int64_t index) {
      return std::bit_cast<float>(uint32_t{element<uint16_t>(tensor, index)} << 16U);
    };
  }
  // A byte is the exponent of a power of two. The largest, which means NaN, overflows.
  return [](const StoredTensor& tensor, int64_t index) {
    return std::ldexp(1.0F, element<uint8_t>(tensor, index) - 127);
  };
}

std::vector<int64_t> tabulated(const std::function<int64_t(int64_t)>& function, int64_t count) {
  std::vector<int64_t> table(count);
  for (int64_t index = 0; index < count; ++index) table[index] = function(index);
  return table;
}

class Decoder {
 public:
  explicit Decoder(const ScaledWeight& weight)
      : weight_(weight),
        cols_(weight.shape.back()),
        group_count_(ceil_div(cols_, weight.group_size)),
        mask_((1 << weight.bits) - 1),
        middle_(1 << (weight.bits - 1)),
        flip_(weight.coding == Coding::Signed ? middle_ : 0),
        scale_at_(reader_of(weight.scales)),
        code_bits_(tabulated(weight.codes.column_bit, cols_)),
        groups_(tabulated([&](int64_t col) { return group_of(col); }, cols_)) {
    for (size_t axis = 0; axis + 1 < weight.shape.size(); ++axis) rows_ *= weight.shape[axis];
    if (weight.zeros) zero_bits_ = tabulated(weight.zeros->column_bit, group_count_);
    for (int code = 0; code <= mask_; ++code)
      numbers_[code] = is_float() ? float8(weight.coding, code) : static_cast<float>(code);
  }

  DType exact_type() const {
    bool are_halves = true;
    bool are_powers = true;
    for (int64_t index = 0; index < weight_.scales.count; ++index) {
      const float scale = scale_at_(weight_.scales, index);
      if (!std::isfinite(scale)) throw weight_.scales.error("holds a scale that is not finite");
      are_halves = are_halves && static_cast<float>(static_cast<_Float16>(scale)) == scale;
      int power = 0;
      are_powers = are_powers && std::frexp(scale, &power) == 0.5F && std::abs(power) < 100;
    }
    if (!is_float() && are_halves && has_whole_runs()) {
      if (zeros_are_central()) return weight_.bits == 4 ? DType::Q4_0 : DType::Q8_0;
      if (weight_.bits == 4) return DType::Q4_Z;
    }
    // A code less its zero has at most 8 significant bits, as bfloat16 has.
    return are_powers ? DType::BF16 : DType::F32;
  }

  void decode(DType type, std::byte* to) const {
    static const int cores = physical_cores();
    const int64_t shares = std::clamp<int64_t>(rows_ * cols_ / kElementsWorthThreads, 1, cores);
    const auto work = [&](int64_t share) {
      for (int64_t first = share * kBand; first < rows_; first += shares * kBand)
        decode_band(type, first, std::min(kBand, rows_ - first), to);
    };
    std::vector<std::jthread> helpers;
    for (int64_t share = 1; share < shares; ++share) helpers.emplace_back(work, share);
    work(0);
  }

 private:
  /// Where a row's terms start.
  struct Row {
    int64_t code_bit;
    int64_t zero_bit;
    int64_t scale;
  };

  bool is_float() const { return weight_.coding == Coding::E4M3 || weight_.coding == Coding::E5M2; }

  int64_t group_of(int64_t col) const {
    if (!weight_.group_list) return col / weight_.group_size;
    const auto group = element<int32_t>(*weight_.group_list, col);
    if (group >= 0 && group < group_count_) return group;
    throw weight_.group_list->error(
        fmt::format("names the group {}, but there are {}, from 0", group, group_count_));
  }

  /// Whether each block of a block format would have one scale.
  bool has_whole_runs() const {
    for (int64_t col = 0; col < cols_; ++col) {
      if (groups_[col] != groups_[col / kRun * kRun]) return false;
    }
    return cols_ % kRun == 0;
  }

  bool zeros_are_central() const {
    for (int64_t number = 0; weight_.zeros && number < rows_; ++number) {
      const Row row = row_at(number);
      for (int64_t group = 0; group < group_count_; ++group) {
        if (zero(row, group) != middle_) return false;
      }
    }
    return true;
  }

  Row row_at(int64_t row) const {
    return {weight_.codes.row_bit(row), weight_.zeros ? weight_.zeros->row_bit(row) : 0,
            weight_.scale_row(row)};
  }

  /// A signed field is moved to the unsigned range, and so is its zero.
  int field(const Fields& fields, int64_t bit) const {
    return (element<uint8_t>(fields.tensor, bit >> 3) >> (bit & 7) & mask_) ^ flip_;
  }

  int zero(const Row& row, int64_t group) const {
    if (!weight_.zeros) return is_float() ? 0 : middle_;
    return (field(*weight_.zeros, row.zero_bit + zero_bits_[group]) + weight_.zero_offset) & mask_;
  }

  float scale(const Row& row, int64_t group) const {
    return scale_at_(weight_.scales, row.scale + group * weight_.scale_step);
  }

  void decode_band(DType type, int64_t first_row, int64_t count, std::byte* to) const {
    std::array<Row, kBand> rows{};
    for (int64_t index = 0; index < count; ++index) rows[index] = row_at(first_row + index);
    const int64_t row_bytes = bytes_of(type, cols_);
    for (int64_t col = 0; col < cols_; col += kRun) {
      std::byte* run = to + first_row * row_bytes + bytes_of(type, col);
      for (int64_t index = 0; index < count; ++index, run += row_bytes) {
        if (type == DType::F32 || type == DType::BF16) {
          write_values(type, rows[index], col, run);
        } else {
          write_block(type, rows[index], col, run);
        }
      }
    }
  }

  void write_block(DType type, const Row& row, int64_t col, std::byte* to) const {
    std::array<uint8_t, kRun> quants{};
    for (int index = 0; index < kRun; ++index)
      quants[index] = field(weight_.codes, row.code_bit + code_bits_[col + index]);
    const auto half = static_cast<_Float16>(scale(row, groups_[col]));
    std::memcpy(to, &half, sizeof half);
    to += sizeof half;
    if (type == DType::Q8_0) {
      for (const uint8_t quant : quants) *to++ = static_cast<std::byte>(quant - middle_);
      return;
    }
    if (type == DType::Q4_Z) *to++ = static_cast<std::byte>(zero(row, groups_[col]));
    for (int index = 0; index < kRun / 2; ++index)
      *to++ = static_cast<std::byte>(quants[index] | quants[index + kRun / 2] << 4);
  }

  void write_values(DType type, const Row& row, int64_t col, std::byte* to) const {
    const int64_t count = std::min<int64_t>(kRun, cols_ - col);
    std::array<float, kRun> values{};
    int64_t group = -1;
    float group_scale = 0;
    float group_zero = 0;
    for (int64_t index = 0; index < count; ++index) {
      if (groups_[col + index] != group) {
        group = groups_[col + index];
        group_scale = scale(row, group);
        group_zero = static_cast<float>(zero(row, group));
      }
      const int code = field(weight_.codes, row.code_bit + code_bits_[col + index]);
      values[index] = (numbers_[code] - group_zero) * group_scale;
    }
    if (type == DType::F32) {
      std::memcpy(to, values.data(), count * sizeof(float));
      return;
    }
    for (int64_t index = 0; index < count; ++index) {
      const auto high = static_cast<uint16_t>(std::bit_cast<uint32_t>(values[index]) >> 16U);
      std::memcpy(to + index * sizeof high, &high, sizeof high);
    }
  }

  const ScaledWeight& weight_;
  int64_t rows_ = 1;
  int64_t cols_;
  int64_t group_count_;
  int mask_;
  int middle_;
  int flip_;
  ScaleReader scale_at_;
  std::vector<int64_t> code_bits_;  ///< For each column.
  std::vector<int64_t> groups_;     ///< For each column.
  std::vector<int64_t> zero_bits_;  ///< For each group.
  std::array<float, 256> numbers_{};
};

/// The parts of one weight may be in different shards.
void release_pages(const ScaledWeight& weight) {
  weight.codes.tensor.release_pages();
  if (weight.scales.file != weight.codes.tensor.file) weight.scales.release_pages();
}

}  // namespace

EncodedWeight encoded(ScaledWeight weight) {
  // MXFP8's exponents are often saved as plain bytes.
  if (weight.coding != Coding::E4M3 || weight.scales.type != "U8")
    require_type(weight.scales, {"F16", "BF16", "F32", "F8_E8M0"});
  if (weight.group_list) {
    require_type(*weight.group_list, {"I32"});
    require_shape(*weight.group_list, {weight.shape.back()});
  }
  const auto shared = std::make_shared<const ScaledWeight>(std::move(weight));
  return {.shape = shared->shape,
          .exact_type =
              [shared] {
                const DType type = Decoder(*shared).exact_type();
                release_pages(*shared);
                return type;
              },
          .decode =
              [shared](DType type, std::byte* to) {
                Decoder(*shared).decode(type, to);
                release_pages(*shared);
              }};
}

}  // namespace logos
