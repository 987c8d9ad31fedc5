#include "runtime/tokenizer_rules.h"

#include <fmt/format.h>

#include <stdexcept>

namespace logos {
namespace {

/// A vocabulary spells each byte as a visible character: itself if it is one in Latin-1, and
/// otherwise the next unused one from U+0100.
constexpr auto kByteOfCharacter = [] {
  std::array<std::optional<char>, 0x200> bytes{};
  char32_t substitute = 0x100;
  for (char32_t byte = 0; byte < 0x100; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[is_visible ? byte : substitute++] = static_cast<char>(byte);
  }
  return bytes;
}();

/// Nothing for a token that is not spelled in those characters, which no word can become.
std::optional<std::string> bytes_spelled_by(std::string_view token) {
  std::string bytes;
  for (const char32_t character : code_points(token)) {
    if (character >= kByteOfCharacter.size() || !kByteOfCharacter[character]) return std::nullopt;
    bytes += *kByteOfCharacter[character];
  }
  return bytes;
}

}  // namespace

VocabularyBuilder::VocabularyBuilder(TokenizerRules& rules, size_t tokens, size_t merges,
                                     bool takes_whole_words)
    : rules_(rules), takes_whole_words_(takes_whole_words) {
  ids_.reserve(tokens);
  rules.bytes_of_token.reserve(tokens);
  rules.encoder.reserve(merges);
  if (takes_whole_words) rules.whole_words.reserve(tokens);
}

void VocabularyBuilder::add_token(std::string_view spelling, int32_t id) {
  ids_[spelling] = id;
  std::optional<std::string> bytes = bytes_spelled_by(spelling);
  if (bytes && takes_whole_words_) rules_.whole_words[*bytes] = id;
  if (bytes && bytes->size() == 1) {
    rules_.encoder.set_byte_token(bytes->front(), id);
    ++byte_tokens_;
  }
  rules_.bytes_of_token[id] = bytes ? std::move(*bytes) : std::string(spelling);
}

void VocabularyBuilder::add_merge(std::string_view left, std::string_view right) {
  rules_.encoder.add_merge(id_of(left), id_of(right), id_of(std::string(left).append(right)));
}

void VocabularyBuilder::add_merge(std::string_view pair) {
  const size_t space = pair.find(' ');
  if (space == std::string_view::npos) {
    throw std::invalid_argument(fmt::format("the merge {:?} is not a pair", pair));
  }
  add_merge(pair.substr(0, space), pair.substr(space + 1));
}

int32_t VocabularyBuilder::id_of(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  if (found != ids_.end()) return found->second;
  throw std::invalid_argument(
      fmt::format("a merge needs the token {:?}, which the vocabulary lacks", spelling));
}

}  // namespace logos
