// A byte-level BPE tokenizer's stages and vocabulary, whichever file they came from.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/bpe.h"
#include "runtime/text.h"

namespace logos {

/// How GPT-2 cuts a text into words. Files imply it, and do not spell it out.
inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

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
  bool takes_whole_words = false;  ///< A word that is a token skips the merges.
  BytePairEncoder encoder;
  std::vector<int64_t> frame_start;
  std::vector<int64_t> frame_end;

  std::map<int64_t, std::string> text_of_added_token;
};

}  // namespace logos
