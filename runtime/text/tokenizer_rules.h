// A tokenizer's stages and vocabulary, whichever file they came from.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/text/bpe.h"
#include "runtime/text/text.h"
#include "runtime/text/word_models.h"

namespace logos {

/// How GPT-2 cuts a text into words. Files imply it, and do not spell it out.
inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// How SentencePiece spells a space.
inline constexpr std::string_view kSpaceMark = "▁";

/// A token that is recognised whole, before the text is cut into words.
struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool is_special = false;
  std::optional<std::string> normal_text{};  ///< If set, this is sought, in the normalized text.
  bool takes_space_before = false;
  bool takes_space_after = false;
};

using Normalizer = std::function<std::string(std::string_view)>;

inline Normalizer normalizer_to(NormalForm form) {
  return [form](std::string_view text) { return normalized(text, form); };
}

inline Normalizer prepending(std::string_view prefix) {
  return [prefix = std::string(prefix)](std::string_view text) {
    return text.empty() ? "" : prefix + std::string(text);
  };
}

inline Normalizer replacing(std::string_view from, std::string_view to) {
  return [from = std::string(from), to = std::string(to)](std::string_view text) {
    return replaced(text, from, to);
  };
}

struct WordSplit {
  Regex pattern;
  Cut cut = Cut::AroundMatches;
};

/// Which pieces get a space in front, if they have none.
enum class PrefixSpace : uint8_t { Never, AtStartOfText, Always };

/// What decoding takes off the start of a text, to undo the space that encoding put there.
enum class Stripping : uint8_t { None, OneSpace, SpacesOfFirstToken };

/// The stages stand in the order in which they apply.
struct TokenizerRules {
  std::filesystem::path file;

  std::vector<AddedToken> added_tokens;
  std::vector<Normalizer> normalizers;
  std::vector<WordSplit> splits;
  PrefixSpace prefix_space = PrefixSpace::Never;
  bool marks_spaces = false;
  std::optional<WordSplit> last_split;
  bool is_byte_level = true;       ///< Tokens are spelled in bytes, and otherwise in characters.
  bool takes_whole_words = false;  ///< A word that is a token skips the merges.
  BytePairEncoder encoder;         ///< With either of the next two, it is only the vocabulary.
  std::optional<WordPiece> word_piece;
  std::optional<Unigram> unigram;
  std::vector<int64_t> frame_start;
  std::vector<int64_t> frame_end;

  std::map<int64_t, std::string> text_of_added_token;
  bool decodes_byte_tokens = false;
  Stripping stripping = Stripping::None;
  bool tidies_spaces = false;  ///< WordPiece's decoder puts no space before a comma or the like.

  /// It is an Error if the normalizers make a text far longer than any real ones would.
  std::string normalize(std::string_view text) const;
};

}  // namespace logos
