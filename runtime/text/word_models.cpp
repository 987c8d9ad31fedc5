#include "runtime/text/word_models.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/diagnostic.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

/// SentencePiece scores an unknown character this far below the rarest token.
constexpr double kUnknownPenalty = 10;

/// Where each character starts, and then the word's end.
std::vector<size_t> boundaries_of(std::string_view word) {
  std::vector<size_t> boundaries{0};
  for (const std::string_view character : characters_of(word)) {
    boundaries.push_back(boundaries.back() + character.size());
  }
  return boundaries;
}

}  // namespace

void WordPiece::encode(const BytePairEncoder& vocabulary, std::string_view word,
                       std::vector<int64_t>& ids) const {
  const std::vector<size_t> at = boundaries_of(word);
  const size_t length = at.size() - 1;
  if (length > most_characters) return ids.push_back(unknown);
  const size_t before = ids.size();
  for (size_t start = 0, end = length; start < length;) {
    std::string piece = start == 0 ? "" : prefix;
    piece += word.substr(at[start], at[end] - at[start]);
    if (const std::optional<int32_t> id = vocabulary.id_of(piece)) {
      ids.push_back(*id);
      start = std::exchange(end, length);
    } else if (--end == start) {
      // One unknown character loses the whole word.
      ids.resize(before);
      return ids.push_back(unknown);
    }
  }
}

void Unigram::encode(const BytePairEncoder& vocabulary, std::string_view word,
                     std::vector<int64_t>& ids) const {
  /// The last token of the best way to spell the word as far as a boundary.
  struct Step {
    double total = 0;
    size_t start = 0;
    int32_t id = -1;
  };
  const std::vector<size_t> at = boundaries_of(word);
  const auto spelling = [&](size_t start, size_t end) {
    return word.substr(at[start], at[end] - at[start]);
  };
  std::vector<Step> best(at.size());
  const auto offer = [&](size_t start, size_t end, int32_t id, double score) {
    const double total = best[start].total + score;
    if (best[end].id < 0 || total > best[end].total) best[end] = {total, start, id};
  };
  for (size_t start = 0; start + 1 < at.size(); ++start) {
    for (size_t end = start + 1; end < at.size() && at[end] - at[start] <= longest_token; ++end) {
      if (const auto id = vocabulary.id_of(spelling(start, end)))
        offer(start, end, *id, scores[*id]);
    }
    const std::string_view character = spelling(start, start + 1);
    if (vocabulary.id_of(character)) continue;
    if (unknown) offer(start, start + 1, *unknown, least_score - kUnknownPenalty);
    if (best[start + 1].id >= 0) continue;
    throw Error(fmt::format("there is no token for {:?}, and no unk_id", character));
  }

  const auto before = std::ssize(ids);
  for (size_t end = at.size() - 1; end > 0; end = best[end].start) {
    const bool continues_run = std::ssize(ids) > before && ids.back() == unknown;
    if (!continues_run || best[end].id != unknown) ids.push_back(best[end].id);
  }
  std::reverse(ids.begin() + before, ids.end());
}

}  // namespace logos
