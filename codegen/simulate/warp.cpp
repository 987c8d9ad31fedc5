// Written from the fragment tables of NVIDIA's PTX manual, apart from the code that relies on them.
#include "codegen/simulate/warp.h"

#include <bit>
#include <cstring>

namespace logos::simulate {
namespace {

constexpr int kLanes = lanes::kWarpSize;

template <class Record>
Record& record_of(const Records& records, int lane) {
  return *static_cast<Record*>(records[lane]);
}

void read_squares(const Records& records, bool transposed) {
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int square = 0; square < 4; ++square) {
      std::array<uint16_t, 2> pair{};
      for (int next = 0; next < 2; ++next) {
        int row = lane / 4;
        int col = lane % 4 * 2 + next;
        if (transposed) std::swap(row, col);
        const std::byte* line = record_of<FragmentRecord>(records, 8 * square + row).row;
        std::memcpy(&pair[next], line + col * sizeof(uint16_t), sizeof(uint16_t));
      }
      record_of<FragmentRecord>(records, lane).words[square] = std::bit_cast<uint32_t>(pair);
    }
  }
}

template <class Widen>
void multiply_fragments(const Records& records, const Widen& widen) {
  constexpr int kDepth = 16;
  std::array<std::array<float, kDepth>, 16> rows{};
  std::array<std::array<float, kDepth>, 8> cols{};
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& own = record_of<ProductRecord>(records, lane);
    for (int next = 0; next < 2; ++next) {
      const int k = lane % 4 * 2 + next;
      for (int word = 0; word < 4; ++word) {
        rows[lane / 4 + word % 2 * 8][k + word / 2 * 8] = widen(own.a[word] >> 16 * next);
      }
      for (int word = 0; word < 2; ++word) {
        cols[lane / 4][k + word * 8] = widen(own.b[word] >> 16 * next);
      }
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& sums = record_of<ProductRecord>(records, lane).sums;
    for (int k = 0; k < kDepth; ++k) {
      for (int own = 0; own < 4; ++own) {
        sums[own] += rows[lane / 4 + own / 2 * 8][k] * cols[lane % 4 * 2 + own % 2][k];
      }
    }
  }
}

}  // namespace

void shuffle(const Records& records) {
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& own = record_of<ShuffleRecord>(records, lane);
    const int other = lane ^ static_cast<int>(own.mask % kLanes);
    own.received = record_of<ShuffleRecord>(records, other).offered;
  }
}

void read_fragments(const Records& records) { read_squares(records, false); }
void read_fragments_transposed(const Records& records) { read_squares(records, true); }

void multiply_f16_fragments(const Records& records) {
  multiply_fragments(
      records, [](uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); });
}

void multiply_bf16_fragments(const Records& records) {
  multiply_fragments(records, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
}

void multiply_matrices(const Records& records) {
  constexpr int kSize = lanes::kMatrixSize;
  const auto holder = [&](int row, int col) -> MatrixRecord& {
    return record_of<MatrixRecord>(records, row * 4 + col / 2);
  };
  for (int row = 0; row < kSize; ++row) {
    for (int col = 0; col < kSize; ++col) {
      for (int k = 0; k < kSize; ++k) {
        holder(row, col).sums[col % 2] += holder(row, k).a[k % 2] * holder(k, col).b[col % 2];
      }
    }
  }
}

}  // namespace logos::simulate
