// The matcher's internals: a memoized top-down parser for an ambiguous grammar. Any word may be a
// name, so a run of terms can have several readings. For each start and end, the matcher keeps the
// cheapest reading, or the first of those that cost the same. A clause goes to the innermost phrase
// that can take it.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "frontend/limits.h"
#include "frontend/reading/matcher.h"
#include "frontend/reading/thesaurus.h"

namespace logos::frontend {

/// What each variation costs in a free reading (docs/english.md). An exact reading costs nothing.
namespace cost {
inline constexpr int kArticle = 1;
inline constexpr int kComma = 1;
inline constexpr int kAside = 1;
inline constexpr int kPhrase = 4;  ///< So that one long phrase beats two short ones.
inline constexpr int kFiller = 3;
inline constexpr int kWideOperand = 5;
inline constexpr int kClauseOutOfOrder = 5;
inline constexpr int kWordLeftOut = 6;
inline constexpr int kOperandLeftOut = 7;
inline constexpr int kOddLogic = 10;
inline constexpr int kUnknownName = 12;
}  // namespace cost

/// Whether the program or a module that it uses defines the phrase.
inline bool is_own(const Phrase& phrase) {
  return phrase.function != nullptr && !phrase.function->is_in_prelude();
}

/// One way to read the terms from some start up to `end`.
struct Reading {
  const Expr* expr;
  size_t end;
  Level level = Level::Operand;
  /// It has operators but no connecting words, so it can be the number that ends a phrase.
  bool is_symbolic = true;
  int cost = 0;
};
using Readings = std::vector<Reading>;

/// What the matchers of one sentence and of its brackets share.
struct Attempt {
  const Scope& scope;
  Program& program;
  const Thesaurus* thesaurus = nullptr;  ///< Only for a free reading.
  bool any_word_is_name = false;
  bool records_obstacle = false;
  std::set<std::string> binders{};  ///< Names that a phrase of the sentence may itself declare.
  Obstacle obstacle{};
  std::map<const Terms*, const Expr*> bracketed{};
  std::map<std::pair<const Terms*, size_t>, Terms> rejoined{};
  int depth = 0;
  int64_t steps_left = limit::kMatchingSteps;
  std::deque<Expr> expressions{};  ///< Owns the nodes of every reading, including those that lose.
};

class Matcher {
 public:
  Matcher(std::span<const Term> terms, Attempt& attempt);

  /// Reads all the terms as one phrase. Returns null if that is not possible.
  const Expr* whole(Level level);

 private:
  /// A phrase that has been matched up to some element.
  struct Partial {
    const Phrase& phrase;
    size_t start;
    std::vector<const Expr*> operands;
    Readings& found;
    size_t first_word = start;
    uint64_t clauses = 0;
    std::vector<const Expr*> asides{};
    /// How many of its own words have matched, not counting common ones such as `the`.
    int telling_words = 0;

    /// The least cost at which each element has been reached at each position. The rest of the
    /// match does not depend on the way there, so trying it again would only make the search
    /// exponential.
    std::map<std::tuple<size_t, size_t, bool>, int> tried{};
  };

  /// How far a Partial has got.
  struct Progress {
    size_t index;  ///< The index of the next element of the pattern.
    size_t position;
    int cost = 0;
    const Reading* last = nullptr;  ///< The operand that ends at `position`, if one does.
    const Element* last_slot = nullptr;
    bool needs_word = false;  ///< One of the phrase's own words must come next.

    Progress at(size_t element, int extra = 0) const {
      return {element, position, cost + extra, last, last_slot, needs_word};
    }
    Progress skipping(size_t end, int extra) const {
      return {index, end, cost + extra, last, last_slot, needs_word};
    }
  };

  /// Some items of a list, and where they end.
  struct Items {
    std::vector<const Expr*> exprs;
    size_t end;
    int cost = 0;
  };

  bool is_free() const { return attempt_.thesaurus != nullptr; }
  Span span_of(size_t start, size_t end) const {
    return covering(terms_[start].span, terms_[end - 1].span);
  }
  bool is_at(size_t position, Term::Kind kind) const {
    return position < terms_.size() && terms_[position].kind == kind;
  }
  bool is_at(size_t position, std::string_view keyword) const {
    return position < terms_.size() && terms_[position].keyword == keyword;
  }

  // matcher.cpp: phrases.
  void spend(int64_t steps);
  const Expr* make(Expr expr);
  void note_obstacle(size_t position, const std::string& expected, const Phrase* phrase);
  std::vector<const Phrase*> phrases_at(size_t position);
  const Readings& commands();
  const Readings& readings(size_t start, Level level);
  Readings openings(size_t start, Level level);
  Readings extensions(size_t start, const Reading& left, Level level);
  void match_phrase(const Phrase& phrase, size_t start, const Reading* left, Readings& found);
  static bool is_new(Partial& partial, const Progress& progress);
  void match_elements(Partial& partial, const Progress& progress);
  void match_slot(Partial& partial, const Progress& progress);
  Readings slot_readings(const Partial& partial, const Progress& progress);
  void finish(const Partial& partial, const Progress& progress);

  // matching_freely.cpp: the variations that a free reading allows.
  void find_senses();
  static bool could_match(const Phrase& phrase, const std::set<std::string>& words);
  const Sense* sense_at(size_t position, std::string_view word) const;
  const Sense* filler_at(size_t position) const;
  static int cost_of_skipping(const Sense& filler);
  void match_word_freely(Partial& partial, const Progress& progress);
  void leave_word_out(Partial& partial, const Progress& progress);
  void match_asides(Partial& partial, const Progress& progress);
  void attach_asides(const Partial& partial, Expr& expr);
  const Expr* pronoun(size_t position);
  Readings ordinals(size_t position);
  Readings tests(size_t position, bool may_be_symbol);
  void extend_freely(size_t start, const Reading& left, Level level, Readings& found);

  // matching_lists.cpp
  const Readings& lists(Slot::Takes takes, size_t start, bool is_closed, bool is_leading);
  std::vector<Items> items_at(Slot::Takes takes, size_t position, bool is_closed, bool is_leading);
  size_t past_joint(Slot::Takes takes, size_t position) const;
  std::vector<Items> axes_at(size_t position);
  std::vector<Items> indices_at(size_t position);
  std::vector<Items> worded_shapes(size_t position);
  size_t past(size_t position, std::string_view word) const;

  // matching_terms.cpp: single terms, brackets and calls.
  Readings single_terms(size_t position);
  const Expr* single_term(const Term& term);
  const Expr* word_at(size_t position);
  const Expr* name(const Term& word);
  const Expr* with_items(const Term& term, Expr expr);
  const Expr* parenthesised(const Term& term);
  const Expr* enclosed(const Expr& inside, const Span& span);
  const Expr* bracketed(const Terms& terms);
  bool read_items(const std::vector<Terms>& items, Expr& parent);
  const Terms& rejoined(std::span<const Terms> items);
  void add_with_indices(Reading reading, Readings& found);
  const Expr* slice(const Expr& whole, const Term& brackets);
  const Expr* range(const Terms& terms);
  void add_calls(size_t start, Readings& found);
  void add_arguments(Partial& call, size_t position);

  std::span<const Term> terms_;
  Attempt& attempt_;
  std::map<std::pair<size_t, Level>, Readings> memo_;
  std::map<std::tuple<Slot::Takes, size_t, bool, bool>, Readings> lists_;

  // Only a free reading has these.
  std::vector<std::vector<Sense>> senses_;  ///< For each position, and for the end.
  std::vector<const Phrase*> candidates_;   ///< The phrases whose words all occur in the terms.
  std::map<size_t, Readings> asides_;
  bool says_items_ = false;
};

}  // namespace logos::frontend
