// A byte-level BPE tokenizer's stages and vocabulary, whichever file they came from.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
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
  boost::unordered_flat_map<std::string, int32_t> whole_words;  ///< Words that skip the merges.
  BytePairEncoder encoder;
  std::vector<int64_t> frame_start;
  std::vector<int64_t> frame_end;

  boost::unordered_flat_map<int64_t, std::string> bytes_of_token;
};

/// Puts tokens, and then merges, into the rules. A fault is a std::invalid_argument.
class VocabularyBuilder {
 public:
  VocabularyBuilder(TokenizerRules& rules, size_t tokens, size_t merges, bool takes_whole_words);

  /// `spelling` must be UTF-8, and outlive this.
  void add_token(std::string_view spelling, int32_t id);

  void add_merge(std::string_view left, std::string_view right);

  /// Spelled "left right".
  void add_merge(std::string_view pair);

  bool has_every_byte() const { return byte_tokens_ == 256; }

 private:
  int32_t id_of(std::string_view spelling) const;

  TokenizerRules& rules_;
  bool takes_whole_words_;
  boost::unordered_flat_map<std::string_view, int32_t> ids_;
  int byte_tokens_ = 0;
};

}  // namespace logos
