// The two ways besides BPE's merges to cut a word into tokens, as the `tokenizers` library has
// them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/bpe.h"

namespace logos {

/// BERT's algorithm, which repeatedly takes the longest token that fits.
struct WordPiece {
  std::string prefix;  ///< Of the tokens that continue a word.
  int32_t unknown = 0;
  size_t most_characters = 0;  ///< A longer word is unknown.

  void encode(const BytePairEncoder& vocabulary, std::string_view word,
              std::vector<int64_t>& ids) const;
};

/// SentencePiece's algorithm, which takes the tokens whose scores have the greatest sum.
struct Unigram {
  std::vector<double> scores;  ///< By id.
  double least_score = 0;
  size_t longest_token = 0;  ///< In bytes.
  std::optional<int32_t> unknown;

  void encode(const BytePairEncoder& vocabulary, std::string_view word,
              std::vector<int64_t>& ids) const;
};

}  // namespace logos
