// From the text of a pattern to its elements.
#include <algorithm>
#include <ranges>

#include "frontend/faults.h"
#include "frontend/reading/phrase.h"

namespace logos::frontend {
namespace {

using Kind = Element::Kind;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

bool is_slot(std::string_view part) {
  return part.size() > 2 && part.starts_with('<') && part.ends_with('>');
}

Slot parse_slot(std::string_view part) {
  part = part.substr(1, part.size() - 2);
  Slot slot;
  constexpr std::string_view kMarks = " #*:'$+.=&~;%,^@";  // In the order of `Takes`.
  if (const size_t mark = kMarks.find(part.front()); mark != std::string_view::npos) {
    slot.takes = static_cast<Slot::Takes>(mark);
    part.remove_prefix(1);
  }
  slot.is_changed = part.ends_with('!');
  slot.is_deferred = slot.is_changed || part.ends_with('?');
  if (slot.is_deferred) part.remove_suffix(1);
  slot.is_deferred |= slot.is_list();
  slot.name = part;
  return slot;
}

void parse_call(std::string_view name, std::string_view parameters, Phrase& phrase) {
  phrase.form = std::string(name) + '(';
  phrase.slots.clear();
  for (const std::string_view part : split(parameters, ',')) {
    if (!phrase.slots.empty()) phrase.form += ", ";
    phrase.slots.push_back(parse_slot(part.substr(part.find('<'))));
    phrase.form += phrase.slots.back().name;
  }
  phrase.form += ')';
}

class PatternParser {
 public:
  PatternParser(std::string_view pattern, Phrase& phrase)
      : phrase_(phrase), elements_(phrase.elements) {
    for (std::string_view part : split(pattern, ' ')) {
      for (; part.find_first_of("[{") == 0; part.remove_prefix(1))
        tokens_.push_back(part.substr(0, 1));
      const size_t length = part.find_last_not_of("]}") + 1;
      if (length > 0) tokens_.push_back(part.substr(0, length));
      for (size_t at = length; at < part.size(); ++at) tokens_.push_back(part.substr(at, 1));
    }
  }

  bool parse() {
    constexpr int kMostClauses = 64;  // An Application has a bit for each.
    return sequence(phrase_.form) && next_ == tokens_.size() && clauses_ <= kMostClauses;
  }

 private:
  std::string_view peek() const { return next_ < tokens_.size() ? tokens_[next_] : "]"; }

  bool sequence(std::string& form) {
    size_t first_clause = 0;
    int clauses_in_a_row = 0;
    const auto end_row = [&] {
      if (clauses_in_a_row > 1) elements_.push_back({.kind = Kind::Again, .target = first_clause});
      clauses_in_a_row = 0;
    };
    while (peek() != "]" && peek() != "}" && peek() != "|") {
      const std::string_view token = tokens_[next_++];
      if (token.find_first_not_of('|') == std::string_view::npos) return false;  // No word: `||`.
      if (token != "[") end_row();
      std::string shown;
      if (token == "[") {
        const size_t clause = elements_.size();
        if (clauses_in_a_row++ == 0) first_clause = clause;
        elements_.push_back({.kind = Kind::Clause, .clause = clauses_++});
        if (!alternatives("]", shown)) return false;
        elements_[clause].target = elements_.size();
        shown = '[' + shown + ']';
      } else if (token == "{") {
        if (!alternatives("}", shown)) return false;
      } else {
        shown = is_slot(token) ? add_slot(token) : add_word(token);
      }
      form += (form.empty() || shown.empty() ? "" : " ") + shown;
    }
    end_row();
    return true;
  }

  /// The form shows only the first of them.
  bool alternatives(std::string_view closing, std::string& form) {
    std::vector<size_t> jumps;
    for (std::string others;; ++next_) {
      const bool is_last = is_last_alternative();
      const size_t fork = elements_.size();
      if (!is_last) elements_.push_back({.kind = Kind::Fork});
      if (!sequence(jumps.empty() ? form : others)) return false;
      if (is_last) break;
      jumps.push_back(elements_.size());
      elements_.push_back({.kind = Kind::Jump});
      elements_[fork].target = elements_.size();
    }
    for (const size_t jump : jumps) elements_[jump].target = elements_.size();
    return next_ < tokens_.size() && tokens_[next_++] == closing;
  }

  bool is_last_alternative() const {
    int depth = 0;
    for (const std::string_view token : tokens_ | std::views::drop(next_)) {
      if (token == "[" || token == "{") ++depth;
      if ((token == "]" || token == "}") && depth-- == 0) break;
      if (token == "|" && depth == 0) return false;
    }
    return true;
  }

  std::string add_slot(std::string_view token) {
    const Slot slot = parse_slot(token);
    std::vector<Slot>& slots = phrase_.slots;
    const auto index = std::ranges::find(slots, slot.name, &Slot::name) - slots.begin();
    (index == std::ssize(slots) ? slots.emplace_back() : slots[index]) = slot;
    elements_.push_back({.kind = Kind::Slot,
                         .shown = slot.takes == Slot::Takes::Flag ? "" : slot.name,
                         .slot = static_cast<int>(index),
                         .takes = slot.takes});
    return elements_.back().shown;
  }

  std::string add_word(std::string_view token) {
    Element& word = elements_.emplace_back();
    for (const auto spelling : split(token, '|')) word.spellings.push_back(lowercase(spelling));
    return word.shown = token.substr(0, token.find('|'));
  }

  Phrase& phrase_;
  std::vector<Element>& elements_;
  std::vector<std::string_view> tokens_;
  size_t next_ = 0;
  int clauses_ = 0;
};

}  // namespace

bool parse_pattern(std::string_view pattern, Phrase& phrase) {
  const size_t open = pattern.find('(');
  if (open == std::string_view::npos) return PatternParser(pattern, phrase).parse();
  parse_call(pattern.substr(0, open), pattern.substr(open + 1, pattern.size() - open - 2), phrase);
  return true;
}

std::vector<std::string> first_words_of(const Phrase& phrase) {
  std::vector<std::string> words;
  std::vector<bool> is_reached(phrase.elements.size() + 2);
  is_reached[phrase.is_infix() ? 1 : 0] = true;
  for (size_t index = 0; index < phrase.elements.size(); ++index) {
    const Element& element = phrase.elements[index];
    if (!is_reached[index]) continue;
    for (const std::string& word : element.spellings) {
      if (std::ranges::count(words, word) == 0) words.push_back(word);
    }
    if (element.kind == Kind::Clause || element.kind == Kind::Fork || element.kind == Kind::Jump)
      is_reached[element.target] = true;
    if (element.kind != Kind::Jump && element.shown.empty()) is_reached[index + 1] = true;
  }
  return words;
}

}  // namespace logos::frontend
