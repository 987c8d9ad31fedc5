#include "runtime/bpe.h"

#include <functional>
#include <queue>

namespace logos {
namespace {

constexpr int32_t kAbsorbed = -1;

/// A token in a linked list, so that a merge moves nothing.
struct Symbol {
  int32_t token;
  int64_t previous;
  int64_t next;
};

uint64_t pair_key(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32U | static_cast<uint32_t>(right);
}

}  // namespace

void BytePairEncoder::add_merge(int32_t left, int32_t right, int32_t merged) {
  merges_[pair_key(left, right)] = {next_rank_++, merged};
}

const BytePairEncoder::Merge* BytePairEncoder::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void BytePairEncoder::encode(std::string_view word, std::vector<int64_t>& ids) const {
  std::vector<Symbol> symbols;
  for (const char byte : word) {
    const int64_t index = std::ssize(symbols);
    const std::optional<int32_t>& token = byte_tokens_[static_cast<uint8_t>(byte)];
    if (token) symbols.push_back({*token, index - 1, index + 1});
  }
  const int64_t end = std::ssize(symbols);
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || symbols[left].next == end) return nullptr;
    return find_merge(symbols[left].token, symbols[symbols[left].next].token);
  };

  using Candidate = std::pair<int32_t, int64_t>;  // A merge's rank, and its left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto consider = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int64_t left = 0; left < end; ++left) consider(left);

  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the pair has merged since.
    Symbol& right = symbols[symbols[left].next];
    right.token = kAbsorbed;
    symbols[left].token = merge->merged;
    symbols[left].next = right.next;
    if (right.next != end) symbols[right.next].previous = left;
    consider(symbols[left].previous);
    consider(left);
  }
  for (int64_t at = 0; at != end; at = symbols[at].next) ids.push_back(symbols[at].token);
}

}  // namespace logos
