// Byte-pair encoding of one word.
#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace logos {

class BytePairEncoder {
 public:
  /// A byte that is given no token is left out of every word.
  void set_byte_token(uint8_t byte, int32_t token) { byte_tokens_.at(byte) = token; }

  void reserve(size_t merges) { merges_.reserve(merges); }

  /// Merges that are added earlier apply first.
  void add_merge(int32_t left, int32_t right, int32_t merged);

  /// Appends the word's tokens to `ids`, in n log n time.
  void encode(std::string_view word, std::vector<int64_t>& ids) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t merged;
  };

  const Merge* find_merge(int32_t left, int32_t right) const;

  std::array<std::optional<int32_t>, 256> byte_tokens_;
  boost::unordered_flat_map<uint64_t, Merge> merges_;
  int32_t next_rank_ = 0;
};

}  // namespace logos
