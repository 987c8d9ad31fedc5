#include "frontend/reading/thesaurus.h"

#include <algorithm>
#include <charconv>
#include <sstream>
#include <utility>

namespace logos::frontend {
namespace {

constexpr int kOtherForm = 1;
constexpr int kSynonym = 2;

/// A variable hides a word of its name, unless no other reading is left.
constexpr int kNameAsWord = 6;

Words words_in(const std::string& text) {
  std::istringstream stream(text);
  Words words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::optional<int64_t> digits_before(const Sense& sense, std::string_view ending) {
  const std::string& word = sense.words[0];
  int64_t number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  const bool fits = sense.words.size() == 1 && error == std::errc{} && end == ending;
  return fits ? std::optional(number) : std::nullopt;
}

}  // namespace

Words forms_of(const std::string& word) {
  constexpr size_t kShortestNoun = 3;  // So that `as` and `is` are no plurals.
  Words forms{word};
  const auto replace = [&](std::string_view ending, std::string_view by) {
    if (word.size() + by.size() >= kShortestNoun + ending.size() && word.ends_with(ending))
      forms.push_back(word.substr(0, word.size() - ending.size()).append(by));
  };
  if (word.size() < kShortestNoun) return forms;
  for (const auto& [one, other] : {std::pair("", "s"),
                                   {"y", "ies"},
                                   {"ss", "sses"},
                                   {"ise", "ize"},
                                   {"ised", "ized"},
                                   {"isation", "ization"}}) {
    replace(one, other);
    replace(other, one);
  }
  return forms;
}

Thesaurus::Thesaurus(const Source& table) {
  for (const std::string& line : table.lines) {
    const size_t bar = line.find(" | ");
    if (!line.starts_with("| ") || bar == std::string::npos || line.starts_with("| word |"))
      continue;
    const Words meaning = words_in(line.substr(2, bar - 2));
    std::istringstream others(line.substr(bar + 3, line.rfind('|') - bar - 3));
    for (std::string other; std::getline(others, other, ',');) {
      std::string key;
      for (const std::string& word : words_in(other)) {
        words_.insert(word);
        meanings_.try_emplace(key += (key.empty() ? "" : " ") + word);
      }
      meanings_[key].push_back(meaning);
    }
  }
}

std::vector<Sense> Thesaurus::senses_at(std::span<const Term> terms, size_t position,
                                        const std::vector<bool>& is_name) const {
  const std::string& first = terms[position].keyword;
  if (first.empty()) return {};
  if (is_name[position]) return {{{first}, position + 1, kNameAsWord}};
  std::vector<Sense> senses;
  const auto add = [&](Words words, size_t end, int cost) {
    const std::string last = words.back();
    for (const std::string& form : forms_of(last)) {
      words.back() = form;
      senses.push_back({words, end, cost + (form == last ? 0 : kOtherForm)});
    }
  };
  add({first}, position + 1, 0);
  if (first == "an") senses.push_back({{"a"}, position + 1, 0});
  Words starts{""};
  for (size_t end = position; end < terms.size() && !is_name[end] && !starts.empty(); ++end) {
    for (const std::string& start : std::exchange(starts, {})) {
      for (const std::string& form : forms_of(terms[end].keyword)) {
        const auto found = meanings_.find(start + form);
        if (found == meanings_.end()) continue;
        starts.push_back(found->first + ' ');
        for (const Words& meaning : found->second) add(meaning, end + 1, kSynonym);
      }
    }
  }
  return senses;
}

std::optional<int64_t> cardinal_of(const Sense& sense) { return digits_before(sense, ""); }
std::optional<int64_t> ordinal_of(const Sense& sense) { return digits_before(sense, "th"); }

}  // namespace logos::frontend
