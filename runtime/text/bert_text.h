// How BERT's tokenizer cleans a text, and cuts it into words.
#pragma once

#include <string>
#include <string_view>

#include "runtime/text/text.h"

namespace logos {

/// A character at a time, so a sigma is the same at a word's end as elsewhere.
std::string lowercased(std::string_view text);

struct BertNormalizer {
  bool cleans = true;  ///< Drops control characters, and makes all white space a space.
  bool spaces_ideographs = true;
  bool strips_accents = true;
  bool lowercases = true;

  std::string operator()(std::string_view text) const;
};

/// Matches a word, or one mark of punctuation.
Regex bert_words();

}  // namespace logos
