#include "runtime/formats/quantized/mxfp4.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "ir/formats.h"
#include "runtime/system/files.h"

namespace logos {
namespace {

constexpr int64_t kCodeBytes = kRun / 2;
constexpr int64_t kBlockBytes = 1 + kCodeBytes;
constexpr int kBias = 127;

/// A run's exponent and codes, in either kind of file.
struct Run {
  uint8_t exponent;
  const uint8_t* codes;

  /// In GGUF byte i holds elements i and i + 16. In safetensors it holds elements 2i and 2i + 1.
  bool is_gguf;

  int code(int index) const {
    return is_gguf ? codes[index % 16] >> (index / 16 * 4) & 15
                   : codes[index / 2] >> (index % 2 * 4) & 15;
  }

  bool is_zero() const {
    return std::all_of(codes, codes + kCodeBytes, [](uint8_t pair) { return (pair & 0x77) == 0; });
  }
};

/// A matrix in a file. In GGUF each exponent stands before its codes; in safetensors they are
/// apart.
struct Runs {
  int64_t rows;
  int64_t in_row;
  int64_t row_step;  ///< In runs.
  const uint8_t* exponents;
  const uint8_t* codes;
  bool is_gguf;

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t at = row * row_step; at < row * row_step + in_row; ++at) {
        visit(is_gguf ? Run{exponents[at * kBlockBytes], codes + at * kBlockBytes, true}
                      : Run{exponents[at], codes + at * kCodeBytes, false});
      }
    }
  }
};

DType exact_type(const Runs& runs, const std::filesystem::path& file, const std::string& name) {
  DType type = DType::MXFP4;
  runs.for_each([&](const Run& run) {
    const int power = run.exponent - kBias;
    if (power >= -23 && power <= 16) return;
    // The largest code means 6, and the largest exponent means NaN.
    if (power > 125) {
      throw file_error(file, fmt::format("the tensor {:?} has a scale of 2^{}, which overflows "
                                         "float32",
                                         name, power));
    }
    if (!run.is_zero()) type = DType::BF16;
  });
  return type;
}

void write_bfloat16(const Runs& runs, std::byte* to) {
  static constexpr std::array<float, 8> kMagnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  runs.for_each([&](const Run& run) {
    const float scale = std::ldexp(1.0F, run.exponent - kBias);
    std::array<uint16_t, kRun> values{};
    for (int index = 0; index < kRun; ++index) {
      const int code = run.code(index);
      const auto bits = std::bit_cast<uint32_t>(kMagnitudes[code & 7] * scale);
      values[index] = static_cast<uint16_t>(bits >> 16 | (code & 8) << 12);
    }
    std::memcpy(to, values.data(), sizeof values);
    to += sizeof values;
  });
}

void write_blocks(const Runs& runs, std::byte* to) {
  runs.for_each([&](const Run& run) {
    std::array<uint8_t, kBlockBytes> block{run.exponent};
    for (int index = 0; index < kCodeBytes; ++index)
      block[1 + index] = run.code(index) | run.code(index + 16) << 4;
    std::memcpy(to, block.data(), kBlockBytes);
    to += kBlockBytes;
  });
}

const uint8_t* bytes_at(const std::byte* data) { return reinterpret_cast<const uint8_t*>(data); }

}  // namespace

std::optional<Tensor> widened_if_inexact(const Tensor& tensor, const std::filesystem::path& file,
                                         const std::string& name) {
  if (tensor.dtype() != DType::MXFP4) return std::nullopt;
  const uint8_t* start = bytes_at(tensor.bytes());
  const Runs runs{1, tensor.size() / kRun, 0, start, start + 1, true};
  const DType type = exact_type(runs, file, name);
  tensor.release_pages();
  if (type == DType::MXFP4) return std::nullopt;
  return Tensor::deferred(type, tensor.rows(), tensor.cols(),
                          [runs, tensor](std::byte* to) {
                            write_bfloat16(runs, to);
                            tensor.release_pages();
                          })
      .shaped(tensor.shape());
}

EncodedWeight mxfp4_weight(const StoredTensor& blocks, const StoredTensor& scales, int64_t first,
                           int64_t count, int64_t step) {
  const int64_t in_row = scales.shape.back();
  const Runs runs{.rows = count,
                  .in_row = in_row,
                  .row_step = step * in_row,
                  .exponents = bytes_at(scales.data.get()) + first * in_row,
                  .codes = bytes_at(blocks.data.get()) + first * in_row * kCodeBytes,
                  .is_gguf = false};
  return {.shape = {count, in_row * kRun},
          .exact_type =
              [runs, blocks, scales] {
                const DType type = exact_type(runs, scales.file, scales.name);
                scales.release_pages();
                return type;
              },
          .decode =
              [runs, blocks, scales](DType type, std::byte* to) {
                if (type == DType::MXFP4) {
                  write_blocks(runs, to);
                } else {
                  write_bfloat16(runs, to);
                }
                blocks.release_pages();
                scales.release_pages();
              }};
}

}  // namespace logos
