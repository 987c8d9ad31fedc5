// What tokenizer.json says, once it is checked to be a byte-level BPE that we can honour.
#pragma once

#include <filesystem>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/bpe.h"
#include "runtime/text.h"

namespace logos {

/// A token that is recognised whole, before the text is cut into words.
struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool after_normalizing = false;
  bool takes_space_before = false;
  bool takes_space_after = false;
};

struct WordSplit {
  Pattern pattern;
  bool keeps_gaps = true;
};

/// The stages stand in the order in which they apply.
struct TokenizerRules {
  std::vector<AddedToken> added_tokens;
  std::vector<NormalForm> normal_forms;
  std::vector<WordSplit> splits;
  bool adds_prefix_space = false;
  std::optional<Pattern> last_split;
  std::unordered_map<std::string, int32_t> whole_words;  ///< Words that skip the merges.
  BytePairEncoder encoder;
  std::vector<int64_t> frame_start;
  std::vector<int64_t> frame_end;

  std::unordered_map<int64_t, std::string> bytes_of_token;
};

TokenizerRules read_tokenizer_file(const std::filesystem::path& path);

}  // namespace logos
