// SentencePiece's compiled normalization, which tokenizer.json calls Precompiled.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace logos {

class CharacterMap {
 public:
  /// From a `precompiled_charsmap`. A damaged one is an Error, here or when a text meets the
  /// damage.
  explicit CharacterMap(std::string_view base64);

  std::string operator()(std::string_view text) const;

 private:
  std::optional<std::string_view> replacement_of(std::string_view text) const;

  std::vector<uint32_t> trie_;  ///< A double array, as the library Darts-clone lays it out.
  std::string replacements_;    ///< Each ends in a zero byte.
};

}  // namespace logos
