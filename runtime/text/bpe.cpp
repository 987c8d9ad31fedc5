#include "runtime/text/bpe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <functional>
#include <queue>

#include "ir/diagnostic.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

constexpr int32_t kEmptySlot = -1;
constexpr int32_t kAbsorbed = -1;

/// A token in a linked list, so that a merge moves nothing.
struct Symbol {
  int32_t token;
  int64_t previous;
  int64_t next;
};

/// A byte is spelled as itself if that is visible in Latin-1, and otherwise as the next unused
/// character from U+0100.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 0x100> characters{};
  char32_t substitute = 0x100;
  for (char32_t byte = 0; byte < 0x100; ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = is_visible ? byte : substitute++;
  }
  return characters;
}();

}  // namespace

std::string byte_level_spelling(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) spelling += utf8_of(kCharacterOfByte[static_cast<uint8_t>(byte)]);
  return spelling;
}

std::string bytes_spelled_by(std::string_view token) {
  if (first_invalid_byte(token)) return std::string(token);
  std::string bytes;
  for (const char32_t character : code_points(token)) {
    const auto found = std::ranges::find(kCharacterOfByte, character);
    if (found == kCharacterOfByte.end()) return std::string(token);
    bytes += static_cast<char>(found - kCharacterOfByte.begin());
  }
  return bytes;
}

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

TextList::TextList(size_t capacity) : slots_(std::bit_ceil(2 * capacity), kEmptySlot) {
  starts_.reserve(capacity + 1);
}

size_t TextList::slot_of(std::string_view text) const {
  for (size_t hash = std::hash<std::string_view>()(text);; ++hash) {
    const size_t slot = hash & (slots_.size() - 1);
    if (slots_[slot] == kEmptySlot || (*this)[slots_[slot]] == text) return slot;
  }
}

void TextList::add(std::string_view text) {
  slots_[slot_of(text)] = static_cast<int32_t>(starts_.size()) - 1;
  letters_ += text;
  starts_.push_back(letters_.size());
}

std::string_view TextList::operator[](int32_t number) const {
  return std::string_view(letters_).substr(starts_[number], starts_[number + 1] - starts_[number]);
}

std::optional<int32_t> TextList::find(std::string_view text) const {
  const int32_t number = slots_[slot_of(text)];
  return number == kEmptySlot ? std::nullopt : std::optional(number);
}

void BytePairEncoder::add_token(std::string_view spelling, int32_t id, std::optional<float> score) {
  tokens_.add(spelling);
  ids_.push_back(id);
  if (!score) return;
  scores_.resize(ids_.size());
  scores_.back() = score;
}

std::optional<int32_t> BytePairEncoder::id_of(std::string_view spelling) const {
  const std::optional<int32_t> token = tokens_.find(spelling);
  return token ? std::optional(ids_[*token]) : std::nullopt;
}

std::optional<std::string_view> BytePairEncoder::spelling_of(int64_t id) const {
  const auto found = std::ranges::lower_bound(ids_, id);
  if (found == ids_.end() || *found != id) return std::nullopt;
  return tokens_[static_cast<int32_t>(found - ids_.begin())];
}

bool BytePairEncoder::add_bytes(std::string_view character, std::vector<int32_t>& tokens) const {
  std::vector<int32_t> bytes;
  for (const char byte : character) {
    const auto token = tokens_.find(fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte)));
    if (!token) return false;
    bytes.push_back(*token);
  }
  tokens.insert(tokens.end(), bytes.begin(), bytes.end());
  return true;
}

std::vector<int32_t> BytePairEncoder::unmerged(std::string_view word) const {
  std::vector<int32_t> tokens;
  // As in Hugging Face's library, an unknown token waits for the next character that is a token.
  bool owes_unknown = false;
  const auto settle = [&] {
    if (!std::exchange(owes_unknown, false)) return;
    const std::optional<int32_t> unknown = tokens_.find(*fallback_.unknown);
    if (!unknown) throw Error(fmt::format("the tokenizer lacks its {:?}", *fallback_.unknown));
    tokens.push_back(*unknown);
  };
  for (const std::string_view character : characters_of(word)) {
    if (const std::optional<int32_t> token = tokens_.find(character)) {
      settle();
      tokens.push_back(*token);
    } else if (!(fallback_.to_bytes && add_bytes(character, tokens)) && fallback_.unknown) {
      if (!fallback_.fuses_unknown) settle();
      owes_unknown = true;
    }
  }
  settle();
  return tokens;
}

std::optional<double> BytePairEncoder::rank_of(int32_t left, int32_t right) const {
  if (!scores_.empty()) {
    const auto token = tokens_.find(std::string(tokens_[left]).append(tokens_[right]));
    if (!token || *token >= std::ssize(scores_) || !scores_[*token]) return std::nullopt;
    return -*scores_[*token];
  }
  return merges_.find(std::string(tokens_[left]).append(" ").append(tokens_[right]));
}

int32_t BytePairEncoder::merged(int32_t left, int32_t right) const {
  const std::string spelling = std::string(tokens_[left]).append(tokens_[right]);
  if (const std::optional<int32_t> token = tokens_.find(spelling)) return *token;
  throw Error(fmt::format("a merge needs the token {:?}, which the tokenizer lacks", spelling));
}

void BytePairEncoder::encode(std::string_view word, std::vector<int64_t>& ids) const {
  std::vector<Symbol> symbols;
  for (const int32_t token : unmerged(word)) {
    const int64_t index = std::ssize(symbols);
    symbols.push_back({token, index - 1, index + 1});
  }
  const int64_t end = std::ssize(symbols);
  const auto rank_at = [&](int64_t left) -> std::optional<double> {
    if (left < 0 || symbols[left].token == kAbsorbed || symbols[left].next == end)
      return std::nullopt;
    return rank_of(symbols[left].token, symbols[symbols[left].next].token);
  };

  using Candidate = std::pair<double, int64_t>;  // A merge's rank, and its left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int64_t left) {
    if (const std::optional<double> rank = rank_at(left)) candidates.emplace(*rank, left);
  };
  for (int64_t left = 0; left < end; ++left) consider(left);

  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    if (rank_at(left) != rank) continue;  // One of the pair has merged since.
    Symbol& right = symbols[symbols[left].next];
    symbols[left].token = merged(symbols[left].token, right.token);
    right.token = kAbsorbed;
    symbols[left].next = right.next;
    if (right.next != end) symbols[right.next].previous = left;
    consider(symbols[left].previous);
    consider(left);
  }
  for (int64_t at = 0; at != end; at = symbols[at].next) ids.push_back(ids_[symbols[at].token]);
}

}  // namespace logos
