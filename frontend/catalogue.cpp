#include "frontend/catalogue.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <span>
#include <utility>

#include "frontend/faults.h"
#include "frontend/reading/prelude.h"

namespace logos::frontend {
namespace {

using Entry = Catalogue::Entry;
using Example = Catalogue::Example;

constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kArrow = " => ";

/// Writes a phrase's elements as a pattern again, with its slots in capitals.
struct Speller {
  const Phrase& phrase;
  bool shows_alternatives;

  std::string whole() const {
    if (phrase.role == Role::Slice) return "X[FIRST:LAST:STEP, ...]";
    return phrase.elements.empty() ? phrase.form : sequence(0, phrase.elements.size());
  }

  std::string sequence(size_t at, size_t end) const {
    Words parts;
    while (at < end) {
      const Element& element = phrase.elements[at];
      size_t next = at + 1;
      if (element.kind == Element::Kind::Clause) {
        next = element.target;
        parts.push_back(choice(at + 1, next, /*is_optional=*/true));
      } else if (element.kind == Element::Kind::Fork) {
        next = end_of_fork(at);
        parts.push_back(choice(at, next, /*is_optional=*/false));
      } else {
        parts.push_back(spelled(element));
      }
      at = next;
    }
    std::erase(parts, "");
    return fmt::format("{}", fmt::join(parts, " "));
  }

  /// Each alternative but the last ends in a jump past them all.
  size_t end_of_fork(size_t at) const {
    return phrase.elements[phrase.elements[at].target - 1].target;
  }

  std::string choice(size_t at, size_t end, bool is_optional) const {
    Words ways;
    for (; at < end && phrase.elements[at].kind == Element::Kind::Fork && end_of_fork(at) == end;
         at = phrase.elements[at].target) {
      ways.push_back(sequence(at + 1, phrase.elements[at].target - 1));
    }
    ways.push_back(sequence(at, end));
    is_optional |= std::erase(ways, "") > 0;
    if (ways.empty()) return "";
    if (!shows_alternatives) ways.resize(1);
    const std::string text = fmt::format("{}", fmt::join(ways, " | "));
    return is_optional ? '[' + text + ']' : ways.size() > 1 ? '{' + text + '}' : text;
  }

  std::string spelled(const Element& element) const {
    std::string text = element.shown;
    if (element.kind == Element::Kind::Slot && element.takes != Slot::Takes::Binder) {
      for (char& letter : text)
        letter = static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));
    }
    for (size_t other = 1; shows_alternatives && other < element.spellings.size(); ++other)
      text += '|' + element.spellings[other];
    return text;
  }
};

void add_wording(Entry& entry, const Phrase& phrase) {
  if (entry.phrases.empty()) entry.form = Speller{phrase, false}.whole();
  entry.wordings.push_back(Speller{phrase, true}.whole());
  entry.phrases.push_back(&phrase);
}

Example example_in(std::string_view line) {
  const size_t arrow = line.find(kArrow);
  return {std::string(line.substr(0, arrow)),
          arrow == kNowhere ? "" : std::string(line.substr(arrow + kArrow.size()))};
}

void add_built_in(const Phrase& phrase, std::vector<Entry>& entries) {
  if (!phrase.summary.empty() || entries.empty())
    entries.push_back({std::string(phrase.subject), std::string(phrase.summary)});
  add_wording(entries.back(), phrase);
  entries.back().examples.push_back(example_in(phrase.example));
}

/// The file's title is the subject. The comments after the heading are the meaning and examples.
Entry entry_of(const Prelude::Definition& definition) {
  constexpr std::string_view kComment = "    # ";
  const std::vector<std::string>& lines = definition.function.span.source->lines;
  Entry entry{lines[0].starts_with("# ") ? lines[0].substr(2) : "Other phrases", ""};
  auto line = lines.begin() + definition.section.line - 1;
  while (line + 1 != lines.end() && !line->ends_with(':')) ++line;
  for (++line; line != lines.end() && line->starts_with(kComment); ++line) {
    const std::string text = line->substr(kComment.size());
    if (text.find(kArrow) != kNowhere) {
      entry.examples.push_back(example_in(text));
    } else if (entry.examples.empty()) {
      entry.meaning += (entry.meaning.empty() ? "" : " ") + text;
    }
  }
  return entry;
}

bool is_in_name(char letter) { return std::isalnum(static_cast<uint8_t>(letter)) || letter == '_'; }

/// In lower case. Each run of other letters than `is_kept` parts two of them.
Words words_in(std::string_view text, bool (*is_kept)(char) = is_in_name) {
  Words words{""};
  for (const char letter : lowercase(text)) {
    if (is_kept(letter)) {
      words.back() += letter;
    } else {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

/// What follows a dot: `linalg` and `inv` in `torch.linalg.inv(S)`.
Words names_in(std::string_view pytorch) {
  Words names;
  for (size_t dot = pytorch.find('.'); dot != kNowhere; dot = pytorch.find('.', dot + 1)) {
    const std::string_view rest = pytorch.substr(dot + 1);
    if (!rest.empty() && std::isalpha(static_cast<uint8_t>(rest[0])))
      names.push_back(words_in(rest)[0]);
  }
  return names;
}

Words words_of(const Phrase& phrase) {
  if (phrase.role == Role::Slice) return {"slice", ":"};
  if (phrase.elements.empty()) return {words_in(phrase.form)[0]};
  const std::set<std::string> words = phrase.words();
  return {words.begin(), words.end()};
}

struct Query {
  explicit Query(std::string_view text) {
    text = text.substr(0, text.find('(', 1));
    const size_t dot = text.rfind('.');
    is_qualified = dot != kNowhere && dot + 1 < text.size() && is_in_name(text[dot + 1]);
    name = lowercase(is_qualified ? text.substr(dot + 1) : text);
    words =
        words_in(name, [](char letter) { return letter != ' ' && letter != '_' && letter != '-'; });
    if (name == "-") words = {name};
  }

  bool is_qualified;  ///< As `np.cumsum` is, which is more likely a library's name than a word.
  std::string name;
  Words words;
};

bool has_all(const Words& words, const Words& wanted) {
  return std::ranges::all_of(wanted, [&](const std::string& word) {
    const Words forms = forms_of(word);
    return std::ranges::find_first_of(words, forms) != words.end();
  });
}

/// The query's words, as they are and with the table's word for any run of them.
std::vector<Sense> senses_of(const Words& words, const Thesaurus& thesaurus) {
  Terms terms;
  for (const std::string& word : words) terms.push_back({.span = {}, .keyword = word});
  const std::vector<bool> is_name(terms.size());
  std::vector<Sense> senses;
  for (size_t start = 0; start < words.size(); ++start) {
    for (Sense sense : thesaurus.senses_at(terms, start, is_name)) {
      sense.words.insert(sense.words.begin(), words.begin(),
                         words.begin() + static_cast<ptrdiff_t>(start));
      sense.words.insert(sense.words.end(), words.begin() + static_cast<ptrdiff_t>(sense.end),
                         words.end());
      senses.push_back(std::move(sense));
    }
  }
  return senses;
}

/// The words that a sentence cannot leave out, apart from the small ones.
Words needed_words(const Phrase& phrase) {
  if (phrase.elements.empty()) return words_of(phrase);
  Words words;
  for (size_t at = 0; at < phrase.elements.size();) {
    const Element& element = phrase.elements[at];
    if (element.kind == Element::Kind::Word && !element.spells("the") && !element.spells("of"))
      words.push_back(element.shown);
    const bool skips = element.kind == Element::Kind::Clause || element.kind == Element::Kind::Jump;
    at = skips ? element.target : at + 1;
  }
  return words;
}

/// 0 if the entry lacks the query. A phrase that says little else comes before one that says more,
/// so that `mean` finds the mean before the mean squared error.
double score_of(const Entry& entry, const Query& query, const std::vector<Sense>& senses) {
  constexpr double kInMeaning = 1;
  constexpr double kInPyTorch = 2;
  constexpr double kInWording = 4;
  constexpr double kIsPyTorchName = 8;
  constexpr double kCostOfSynonym = 0.1;
  double best = 0;
  for (const Sense& sense : senses) {
    const auto found = [&](double score) {
      best = std::max(best, score - kCostOfSynonym * sense.cost);
    };
    if (has_all(words_in(entry.meaning), sense.words)) found(kInMeaning);
    for (const Phrase* phrase : entry.phrases) {
      if (!has_all(words_of(*phrase), sense.words)) continue;
      const Words needed = needed_words(*phrase);
      const auto others = std::ranges::count_if(needed, [&](const std::string& word) {
        return !has_all(sense.words, {lowercase(word)});
      });
      found(kInWording + 2.0 / static_cast<double>(1 + others) +
            (phrase == entry.phrases[0] ? 0.5 : 0));
    }
  }
  for (const Example& example : entry.examples) {
    const Words names = names_in(example.pytorch);
    if (std::ranges::count(names, query.name) == 0) continue;
    // A short expression is likelier to be about the name than to use it on the way.
    const double brevity = 1.0 / static_cast<double>(example.pytorch.size());
    const bool is_alone = std::ranges::count(example.pytorch, '(') <= 1;
    if (query.is_qualified && is_alone && best >= kInWording) {
      best = std::max(best, kIsPyTorchName + brevity);
    } else {
      best = std::max(best, kInPyTorch + (is_alone ? 1 : 0) + brevity);
    }
  }
  return best;
}

std::string line_of(const Entry& entry) {
  constexpr size_t kWidth = 52;
  std::string form = entry.form;
  // A form that would push the meaning out of line loses the clauses at its end.
  if (form.size() > kWidth) {
    size_t end = 0;
    int depth = 0;
    for (size_t at = 0; at < form.size(); ++at) {
      if (form[at] == '[') ++depth;
      if (depth == 0 && form[at] != ' ') end = at + 1;
      if (form[at] == ']') --depth;
    }
    if (end < form.size()) form = form.substr(0, end) + " [...]";
  }
  return fmt::format("  {:{}}  {}\n", form, kWidth, entry.meaning);
}

std::string replaced(std::string text, std::string_view old, std::string_view by) {
  for (size_t at = text.find(old); at != kNowhere; at = text.find(old, at + by.size()))
    text.replace(at, old.size(), by);
  return text;
}

/// For a cell of a Markdown table, which can hold no bar and no end of a line.
std::string escaped(const std::string& text) { return replaced(text, "|", "\\|"); }
std::string code(const std::string& text) {
  return '`' + replaced(escaped(text), "\n", "`<br>`") + '`';
}

/// What `rows_of` gives for each entry. A subject that has any starts with `heading`.
template <class Rows>
std::string by_subject(const Catalogue::Entries& entries, std::string_view heading,
                       const Rows& rows_of) {
  std::string text;
  std::string_view subject;
  for (const Entry* entry : entries) {
    const std::string rows = rows_of(*entry);
    if (!rows.empty() && std::exchange(subject, entry->subject) != entry->subject)
      text += (text.empty() ? "" : "\n") + fmt::format(fmt::runtime(heading), subject);
    text += rows;
  }
  return text;
}

}  // namespace

Catalogue::Catalogue(const std::filesystem::path& stdlib) {
  for (const Phrase& phrase : built_in_vocabulary().phrases()) add_built_in(phrase, entries_);
  for (const Phrase& phrase : primitive_vocabulary().phrases()) {
    if (!phrase.elements.empty() || phrase.role == Role::Slice) add_built_in(phrase, entries_);
  }
  const auto built_in = std::ssize(entries_);

  const Prelude& prelude = Prelude::of(stdlib);
  thesaurus_ = &prelude.thesaurus();
  for (const Prelude::Definition& definition : prelude.definitions()) {
    Entry entry = entry_of(definition);
    for (const Phrase& phrase : prelude.vocabulary().phrases()) {
      if (phrase.function == &definition.function && !phrase.elements.empty())
        add_wording(entry, phrase);
    }
    // One with no wording is private, and one with no example only refuses.
    if (!entry.phrases.empty() && !entry.examples.empty()) entries_.push_back(std::move(entry));
  }

  // The prelude's subjects are everyday array work, so they come first.
  std::map<std::string, size_t> places;
  for (const Entry& entry : std::span(entries_).subspan(built_in))
    places.emplace(entry.subject, places.size());
  for (const Entry& entry : entries_) places.emplace(entry.subject, places.size());
  std::ranges::stable_sort(entries_, {}, [&](const Entry& entry) { return places[entry.subject]; });
}

Catalogue::Entries Catalogue::all() const {
  Entries entries;
  for (const Entry& entry : entries_) entries.push_back(&entry);
  return entries;
}

Catalogue::Entries Catalogue::find(std::string_view text) const {
  constexpr size_t kLongestQuery = 200;
  if (text.size() > kLongestQuery) return {};
  const Query query(text);
  const std::vector<Sense> senses = senses_of(query.words, *thesaurus_);
  std::multimap<double, const Entry*, std::greater<>> ranked;
  for (const Entry& entry : entries_) ranked.emplace(score_of(entry, query, senses), &entry);
  Entries entries;
  for (const auto& [score, entry] : ranked) {
    if (score > 0) entries.push_back(entry);
  }
  return entries;
}

std::string Catalogue::nearest_word(std::string_view query) const {
  Words known;
  const auto add = [&](const auto& words) {
    known.insert(known.end(), words.begin(), words.end());
  };
  for (const Entry& entry : entries_) {
    for (const Phrase* phrase : entry.phrases) add(words_of(*phrase));
    for (const Example& example : entry.examples) add(names_in(example.pytorch));
  }
  add(thesaurus_->words());
  // The table of synonyms also has words that add nothing, and so find nothing.
  const std::string word = nearest(Query(query).name, known);
  return find(word).empty() ? "" : word;
}

std::string lines_of(const Catalogue::Entries& entries) {
  std::string text;
  for (const Entry* entry : entries) text += line_of(*entry);
  return text;
}

std::string listing_of(const Catalogue::Entries& entries) {
  return by_subject(entries, "{}\n", line_of);
}

std::string details_of(const Catalogue::Entries& entries) {
  std::string text;
  for (const Entry* entry : entries) {
    text += fmt::format("{}{}\n    {}\n", text.empty() ? "" : "\n",
                        fmt::join(entry->wordings, "\n"), entry->meaning);
    for (const Example& example : entry->examples) {
      text += "    example: " + replaced(example.text, "\n", "\n             ") + '\n';
      if (!example.pytorch.empty()) text += "    PyTorch: " + example.pytorch + '\n';
    }
  }
  return text;
}

std::string phrase_tables(const Catalogue::Entries& entries) {
  return by_subject(entries, "## {}\n\n| phrase | meaning | example |\n|---|---|---|\n",
                    [](const Entry& entry) {
                      std::string forms;
                      for (const Phrase* phrase : entry.phrases)
                        forms += (forms.empty() ? "" : "\n") + Speller{*phrase, false}.whole();
                      return fmt::format("| {} | {} | {} |\n", code(forms), escaped(entry.meaning),
                                         code(entry.examples[0].text));
                    });
}

std::string pytorch_tables(const Catalogue::Entries& entries) {
  return by_subject(entries, "## {}\n\n| PyTorch | LOGOS |\n|---|---|\n", [](const Entry& entry) {
    // An expression of more calls checks its example, but nobody would look it up.
    constexpr int kMostNames = 3;
    std::vector<Example> merged;
    for (const Example& example : entry.examples) {
      if (example.pytorch.empty() || std::ssize(names_in(example.pytorch)) > kMostNames) continue;
      if (!merged.empty() && merged.back().pytorch == example.pytorch) {
        merged.back().text += '\n' + example.text;
      } else {
        merged.push_back(example);
      }
    }
    std::string rows;
    for (const Example& example : merged)
      rows += fmt::format("| {} | {} |\n", code(example.pytorch), code(example.text));
    return rows;
  });
}

}  // namespace logos::frontend
